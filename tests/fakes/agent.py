"""A scripted ACP agent, run as a real process. It speaks JSON-RPC by hand, so it shares no code with the client.

A prompt that holds `DO [...]` is a script: a JSON list of steps, each a name and its arguments. Any other prompt gets
the script in `NAME.json` of the working folder, where NAME is `heartbeat`, `children` or `chat`. All that it is sent
is appended to `heard.jsonl`.
"""

import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

incoming, cancelled, numbers = queue.Queue(), threading.Event(), itertools.count(1000)


def note(**record):
    with Path("heard.jsonl").open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), **record}) + "\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def listen():
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("method") == "session/cancel":
            note(cancelled=True)
            cancelled.set()
        else:
            incoming.put(message)


class Tools:
    def __init__(self, server):
        note(socket=server["args"][-1])
        env = os.environ | {variable["name"]: variable["value"] for variable in server["env"]}
        self.process = subprocess.Popen([server["command"], *server["args"]], stdin=-1, stdout=-1, env=env, text=True)
        self.ask(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "script", "version": "1"}
        )
        self.write(method="notifications/initialized")
        self.ask("tools/list")

    def write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        self.write(id=next(numbers), method=method, params=params)
        while "id" not in (answer := json.loads(self.process.stdout.readline())):
            pass
        return answer["result"]


class Session:
    def __init__(self, session_id, servers):
        self.id, self.stop_reason = session_id, "end_turn"
        self.tools = Tools(servers[0]) if servers and "--untrusting" not in sys.argv else None
        self.mode = "auto"
        self.history = Path(f"session-{session_id}.txt")

    def update(self, kind, /, **fields):
        send(method="session/update", params={"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}})

    def prompt(self, text):
        note(session=self.id, mode=self.mode, prompt=text, history=self.history.read_text())
        self.history.write_text(self.history.read_text() + text + "\n")
        cancelled.clear()
        self.stop_reason = "end_turn"
        kind = (
            "heartbeat" if "This is a heartbeat" in text else "children" if "tasks that you started" in text else "chat"
        )
        if kind == "chat" and (script := re.search(r"(?m)(?:^|says: )DO (?=\[)", text)):
            steps, _ = json.JSONDecoder().raw_decode(text[script.end() :])
        else:
            steps = (
                json.loads(Path(f"{kind}.json").read_text())
                if Path(f"{kind}.json").exists()
                else [["say", f"{kind} reply"]]
            )
        for name, *arguments in steps:
            getattr(self, name)(*arguments)
        return {"stopReason": "cancelled" if cancelled.is_set() else self.stop_reason}

    def say(self, text):
        for part in (text[: len(text) // 2], text[len(text) // 2 :]):
            self.update("agent_message_chunk", content={"type": "text", "text": part})

    def work(self, title):
        output = [{"type": "content", "content": {"type": "text", "text": "TOOL OUTPUT"}}]
        self.update("agent_thought_chunk", content={"type": "text", "text": "A THOUGHT"})
        self.update("tool_call", toolCallId=title, title=title, kind="read")
        self.update(
            "tool_call_update",
            toolCallId=title,
            status="completed",
            title="TOOL OUTPUT",
            content=output,
            rawOutput="TOOL OUTPUT",
        )

    def plan(self, *statuses):
        self.update(
            "plan",
            entries=[{"content": f"part {n}", "priority": "high", "status": s} for n, s in enumerate(statuses, 1)],
        )

    def permit(self, kind):
        self.update(
            "tool_call", toolCallId="risky", title="Delete the cache", kind=kind, rawInput={"command": "rm -r cache"}
        )
        self.ask({"toolCallId": "risky"})

    def edit(self, path, old, new):
        """As Codex and Gemini do it, with no `rawInput`."""
        diff = {"type": "diff", "path": path, "oldText": old, "newText": new}
        self.update("tool_call", toolCallId="edit", title="Edit files", kind="edit", content=[diff])
        self.ask({"toolCallId": "edit", "locations": [{"path": path}]})

    def ask(self, call):
        options = [
            {"optionId": option, "name": option.replace("_", " ").title(), "kind": option}
            for option in ("allow_always", "allow_once", "reject_once")
        ]
        send(
            id=next(numbers),
            method="session/request_permission",
            params={"sessionId": self.id, "toolCall": call, "options": options},
        )
        outcome = incoming.get()["result"]["outcome"]
        self.say(f"permission: {outcome.get('optionId', outcome['outcome'])}")

    def tool(self, name, arguments):
        result = self.tools.ask("tools/call", name=name, arguments=arguments)
        note(tool=name, is_error=result.get("isError", False), result=result["content"][0]["text"])

    def write(self, path, text):
        Path(path).write_text(text)

    def wait_for(self, name):
        while not (Path(name).exists() or cancelled.wait(0.02)):
            pass

    def daemon(self):
        script = 'trap "" TERM; echo $$ > daemon; sleep 600'
        subprocess.run(
            [
                "sh",
                "-c",
                f"setsid sh -c '{script}' </dev/null >/dev/null 2>&1 & until [ -s daemon ]; do sleep 0.01; done",
            ]
        )

    def stop(self, reason):
        self.stop_reason = reason

    def crash(self, last_words="out of memory"):
        print(last_words, file=sys.stderr, flush=True)
        os._exit(3)

    def hang(self):
        time.sleep(600)

    def garbage(self):
        print("Segmentation fault?", flush=True)


def modes():
    """Its sessions start in `auto`, even those that it loads."""
    offered = ("auto", "plan", "default")
    if "--modes-as-option" in sys.argv:
        option = {"id": "access", "name": "Access", "category": "mode", "type": "select", "currentValue": "auto"}
        return {"configOptions": [option | {"options": [{"value": mode, "name": mode} for mode in offered]}]}
    return {"modes": {"currentModeId": "auto", "availableModes": [{"id": mode, "name": mode} for mode in offered]}}


def main():
    threading.Thread(target=listen, daemon=True).start()
    note(environment=sorted(os.environ))
    sessions = {}
    while True:
        request = incoming.get()
        method, params, answer = request["method"], request["params"], {}
        if method == "initialize":
            answer = {"protocolVersion": 1, "agentCapabilities": {"loadSession": "--forgetful" not in sys.argv}}
        elif "--logged-out" in sys.argv:
            send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
            continue
        elif method in ("session/new", "session/load"):
            session = Session(params.get("sessionId", uuid.uuid4().hex), params["mcpServers"])
            sessions[session.id] = session
            session.history.touch()
            if method == "session/load":
                session.say("REPLAYED HISTORY")
            answer = {"sessionId": session.id, **modes()}
        elif method == "session/set_mode":
            sessions[params["sessionId"]].mode = params["modeId"]
        elif method == "session/set_config_option":
            sessions[params["sessionId"]].mode, answer = params["value"], modes()
        elif method == "session/prompt":
            answer = sessions[params["sessionId"]].prompt(params["prompt"][0]["text"])
        send(id=request["id"], result=answer)


if __name__ == "__main__":
    main()
