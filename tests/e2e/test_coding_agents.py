"""Claude Code, Codex and Gemini CLI as their makers ship them, against a scripted model. `.ci/slow` runs these."""

import json
import os
import socket
from pathlib import Path

import pytest
import tomlkit

from tests.fakes.waiting import until
from tests.support.agents import tell
from tests.support.models import Model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ME = "telegram:111"
PATIENCE = 120


def claude(home, folder, model):
    variables = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "none"}
    return ["claude-agent-acp"], variables | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def codex(home, folder, model):
    provider = {"name": "script", "base_url": f"{model.url}/v1", "wire_api": "responses"}
    settings = {"model": "script", "model_provider": "script", "model_providers": {"script": provider}}
    write(home.path / ".codex" / "config.toml", tomlkit.dumps({"check_for_update_on_startup": False} | settings))
    return ["codex-acp"], {}


def untrusting_gemini(home, folder, model):
    variables = {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "none"}
    return ["gemini", "--acp", "--model", "gemini-2.5-flash"], variables


def gemini(home, folder, model):
    write(home.path / ".gemini" / "trustedFolders.json", json.dumps({str(folder): "TRUST_FOLDER"}))
    return untrusting_gemini(home, folder, model)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.fixture
async def model(agents):
    assert [name for _, name in socket.if_nameindex() if name != "lo"] == [], "Run .ci/slow: these agents call home."
    write(agents.folder / "menu.txt", "tea\n")
    async with Model(agents.folder / "menu.txt") as model:
        yield model


async def serve(agents, chat, model, set_up):
    (program, *arguments), variables = set_up(agents.home, agents.folder, model)
    agents.home.env |= variables
    command = [str(Path(os.environ["TASKBELL_TEST_CODING_AGENTS"], program)), *arguments]
    await agents.serve(chat, {"command": command, "env": list(variables)}, timing={"agent_start": "3m"})


async def answer_to(chat, text):
    """The first post that follows a message."""
    before = len(chat.posts)
    await tell(chat, ME, ME, text)
    return await until(lambda: chat.posts[before:] and chat.posts[before], PATIENCE)


async def choose(chat, question, number):
    assert "main asks" in question.text
    await chat.press(question, list(question.buttons)[number], ME)


@pytest.mark.parametrize("set_up", [claude, codex, gemini])
async def test_it_uses_our_tool_at_its_first_request_and_asks_before_an_edit(home, agents, fakes, model, set_up):
    chat, menu = fakes["telegram"], Path(model.file)
    await serve(agents, chat, model, set_up)
    task_id = await home.create("Brew", to=ME)
    first = await answer_to(chat, "Please LIST")
    if first.buttons:
        await choose(chat, first, 0)
    await chat.wait_for_post(ME, "Finished LIST", PATIENCE)
    assert any(task_id in request for request in model.requests)

    # The second time, the session is one that a new process has loaded.
    for is_loaded in (False, True):
        menu.write_text("tea\n")
        question = await answer_to(chat, "Please EDIT")
        assert all(words in question.text for words in (str(menu), "-tea", "+coffee")), question.text
        assert menu.read_text() == "tea\n"
        before = len(chat.posts)
        await choose(chat, question, 0)
        await until(lambda before=before: any("Finished EDIT" in post.text for post in chat.posts[before:]), PATIENCE)
        assert menu.read_text() == "coffee\n"
        assert await home.stop() == 0
        assert home.processes() == []
        if not is_loaded:
            await home.serve()
    assert any("Please LIST" in request and request.count("Please EDIT") > 1 for request in model.requests)
    assert not any("did not take" in post.text for post in chat.posts)


async def test_a_chat_is_told_that_gemini_takes_no_tools_in_a_folder_that_it_does_not_trust(agents, fakes, model):
    chat = fakes["telegram"]
    await serve(agents, chat, model, untrusting_gemini)
    assert "I have no such tool" in (await answer_to(chat, "Please LIST")).text
    assert str(agents.folder) in (await chat.wait_for_post(ME, "did not take Taskbell's tools")).text
