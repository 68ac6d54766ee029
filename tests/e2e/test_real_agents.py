"""Two agents that we did not write. `.ci/run` installs the example, and `.ci/slow` OpenCode."""

import json
import os
import platform
import socket
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.fakes.server import FakeServer
from tests.support.agents import tell

MODULES = Path(os.environ.get("TASKBELL_TEST_NODE_MODULES", ""))
pytestmark = pytest.mark.skipif(not MODULES.name, reason="needs agents from npm: set TASKBELL_TEST_NODE_MODULES")


class ScriptedModel(FakeServer):
    """An OpenAI-compatible endpoint that delegates when it is asked to research, and otherwise answers."""

    def routes(self):
        return [web.post("/v1/chat/completions", self._complete)]

    async def _complete(self, request):
        body = await request.json()
        last, tools = body["messages"][-1], [tool["function"]["name"] for tool in body.get("tools", [])]
        if last["role"] == "tool":
            delta = {"content": "A subagent is on it."}
        elif tools and "Please research" in json.dumps(last):
            (name,) = [name for name in tools if name.endswith("sessions_spawn")]
            function = {"name": name, "arguments": json.dumps({"task": "Count the bells", "label": "Bells"})}
            delta = {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
        else:
            delta = {"content": "There are 7 bells."}
        choices = [
            {"delta": {"role": "assistant", **delta}},
            {"delta": {}, "finish_reason": "tool_calls" if "tool_calls" in delta else "stop"},
        ]
        events = [
            json.dumps({"id": "1", "object": "chat.completion.chunk", "choices": [{"index": 0, **choice}]})
            for choice in choices
        ]
        return web.Response(
            text="".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), content_type="text/event-stream"
        )


async def test_the_example_agent_of_the_typescript_sdk(home, agents, fakes):
    fake, me = fakes["telegram"], "telegram:111"
    example = MODULES / "@agentclientprotocol" / "sdk" / "dist" / "examples" / "agent.js"
    await agents.serve(fake, others={"example": {"command": ["node", str(example)]}})
    await fake.command(me, me, "ask agent=example improve the project")
    question = await fake.wait_for_post(me, "example asks", 90)
    await fake.press(question, next(iter(question.buttons)), me)
    assert "successfully updated the configuration" in (await fake.wait_for_post(me, "succeeded in", 60)).text
    assert [process.pid for process in home.processes()] == [home.service.pid]


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_opencode_spawns_a_subagent_over_mcp_and_the_result_comes_to_the_same_thread(home, agents, fakes):
    assert [name for _, name in socket.if_nameindex() if name != "lo"] == [], "Run .ci/slow: it may fetch packages."
    fake, me, thread = fakes["slack"], "slack:user:U1", "slack:user:U1:thread:171.001"
    opencode = (
        MODULES
        / f"opencode-{sys.platform}-{platform.machine().replace('x86_64', 'x64').replace('aarch64', 'arm64')}"
        / "bin"
        / "opencode"
    )
    offline = {
        f"OPENCODE_DISABLE_{what}": "1"
        for what in ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
    }
    home.env |= offline
    async with ScriptedModel() as model:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{model.url}/v1"},
            "models": {"script": {}},
        }
        config = {
            "provider": {"local": provider},
            "enabled_providers": ["local"],
            "model": "local/script",
            "small_model": "local/script",
        }
        (agents.folder / "opencode.json").write_text(json.dumps(config))
        await agents.serve(
            fake, main={"command": [str(opencode), "acp"], "env": list(offline)}, timing={"agent_start": "3m"}
        )
        await tell(fake, thread, me, "Please research bells")
        await fake.wait_for_post(thread, "A subagent is on it.", 180)
        task = await home.task_where(runtime="subagent")
        assert task["taskId"] in (await fake.command(me, me)).text
        assert task["taskId"] in (await fake.wait_for_post(thread, "There are 7 bells.", 180)).text
        assert await home.stop() == 0
    assert home.processes() == []
