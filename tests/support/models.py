"""A scripted model, behind the streaming APIs of Anthropic, OpenAI and Google.

Told `LIST`, it calls our `tasks_list`, if that very request offers it. Told `EDIT`, it changes `tea` to `coffee` in its
file, with the agent's own tools. Told `RUN name`, it makes a file of that name with a shell command that needs
permission. Then it says `Finished LIST`, `Finished EDIT` or `Finished RUN`. OpenAI's API refuses `FAIL`.
"""

import json
import re
import uuid

from aiohttp import web

from tests.fakes.server import FakeServer


def _stream(*events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, events, strict=True))
    return web.Response(text=text, content_type="text/event-stream")


def _bash(command):
    return "Bash", {"command": command, "description": "Make a file"}


def _exec(command):
    return "exec_command", {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Make a file"}


class Model(FakeServer):
    def __init__(self, file):
        super().__init__()
        self.file = str(file)
        self.requests = []

    def routes(self):
        return [
            web.post("/v1/messages", self._anthropic),
            web.post("/v1/responses", self._openai),
            web.post("/v1beta/models/{model}:streamGenerateContent", self._google),
        ]

    def _next(self, history, result_mark, tools, edit_calls, shell):
        """The next call, as a name and its arguments, or else the words to end on."""
        self.requests.append(text := json.dumps(history))
        orders = list(re.finditer(r"Please (LIST|EDIT|RUN)(?: (\w+))?", text))
        if not (orders and tools):
            return "Nothing to do"
        order, done = orders[-1][1], text[orders[-1].end() :].count(result_mark)
        calls = edit_calls if order == "EDIT" else [(name, {}) for name in tools if name.endswith("tasks_list")]
        if order == "RUN":
            calls = [shell(f"sh -c 'echo made > {orders[-1][2]}'")]
        return calls[done] if done < len(calls) else f"Finished {order}" if calls else "I have no such tool"

    async def _anthropic(self, request):
        body = await request.json()
        edit = {"file_path": self.file, "old_string": "tea", "new_string": "coffee"}
        tools = [tool["name"] for tool in body.get("tools", [])]
        edit_calls = [("Read", {"file_path": self.file}), ("Edit", edit)]
        step = self._next(body["messages"], '"tool_result"', tools, edit_calls, _bash)
        if isinstance(step, str):
            block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}, "end_turn"
        else:
            block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": step[0], "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}, "tool_use"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": body["model"]}
        return _stream(
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        )

    async def _openai(self, request):
        body = await request.json()
        if "Please FAIL" in json.dumps(body["input"][-1]):
            return web.json_response({"error": {"message": "The script refuses"}}, status=400)
        spaces = {
            each.get("name", ""): tool.get("name") if "tools" in tool else None
            for tool in body.get("tools", [])
            for each in tool.get("tools", [tool])
        }
        patch = f"*** Begin Patch\n*** Update File: {self.file}\n@@\n-tea\n+coffee\n*** End Patch"
        command = {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"}
        step = self._next(body["input"], '"function_call_output"', list(spaces), [("exec_command", command)], _exec)
        item, deltas = {"id": uuid.uuid4().hex}, []
        if isinstance(step, str):
            item |= {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
            deltas = [
                {"type": "response.output_item.added", "item": item | {"content": []}},
                {"type": "response.output_text.delta", "item_id": item["id"], "delta": step},
            ]
        else:
            item |= {"type": "function_call", "call_id": item["id"], "name": step[0], "arguments": json.dumps(step[1])}
            item |= {"namespace": spaces[step[0]]} if spaces.get(step[0]) else {}
        return _stream(
            {"type": "response.created", "response": {"id": item["id"]}},
            *deltas,
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": item["id"]}},
        )

    async def _google(self, request):
        body = await request.json()
        tools = [each["name"] for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])]
        edit = {"file_path": self.file, "old_string": "tea", "new_string": "coffee", "instruction": "Change the drink"}
        step = self._next(body["contents"], '"functionResponse"', tools, [("replace", edit)], None)
        part = {"text": step} if isinstance(step, str) else {"functionCall": {"name": step[0], "args": step[1]}}
        return _stream({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
