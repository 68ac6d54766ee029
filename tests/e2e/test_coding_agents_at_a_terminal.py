"""The real Claude Code and Codex at a terminal, with our hooks and a scripted model. `.ci/slow` runs these."""

import json
import os
import shlex
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.e2e.test_coding_agents import ME, PATIENCE, claude, codex, write
from tests.fakes.waiting import until
from tests.support.models import Model
from tests.support.terminal import shell_at_a_terminal

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ANY = r"[\s\S]{0,40}?"  # Words on a screen have cursor movements between them.


@asynccontextmanager
async def at_a_terminal(home, set_up):
    assert [name for _, name in socket.if_nameindex() if name != "lo"] == [], "Run .ci/slow: these agents call home."
    programs, folder = Path(os.environ["TASKBELL_TEST_CODING_AGENTS"]), home.path / "shop"
    write(folder / "menu.txt", "tea\n")
    home.env = {name: home.env[name] for name in ("HOME", "PATH", "TASKBELL_STATE_DIR")}
    async with Model(folder / "menu.txt") as model:
        home.env |= set_up(home, folder, model)[1]
        if set_up is claude:
            trusted = {"hasCompletedOnboarding": True, "projects": {str(folder): {"hasTrustDialogAccepted": True}}}
            write(home.path / ".claude.json", json.dumps(trusted))
            home.env["ANTHROPIC_AUTH_TOKEN"] = home.env.pop("ANTHROPIC_API_KEY")
            wrapper = programs.parent / "@anthropic-ai" / "claude-code" / "cli-wrapper.cjs"
            command = ["node", wrapper, "--permission-mode", "default"]
        else:
            with (home.path / ".codex" / "config.toml").open("a") as settings:
                settings.write(f'\n[projects."{folder}"]\ntrust_level = "trusted"\n')
            command = [programs / "codex"]
        assert (await home.cli("hook", "install", set_up.__name__, "--over", "0")).code == 0
        async with shell_at_a_terminal(home) as terminal:
            terminal.type(f"cd shop; TERM=xterm-256color {shlex.join(map(str, command))}\n")
            if set_up is codex:
                await terminal.expect(f"Trust{ANY}all")
                terminal.type("2\r")
                await terminal.expect(f"script{ANY}default")
            else:
                await terminal.expect("shortcuts")
            yield terminal, folder


async def prompt(terminal, text):
    terminal.type(f"\x1b[200~{text}\x1b[201~")
    await terminal.expect(text.split()[-1])
    terminal.type("\r")


def ends_told(chat):
    return sum("Finished" in post.text for post in chat.posts)


@pytest.mark.parametrize("set_up", [claude, codex])
async def test_commands_are_allowed_and_denied_from_chat_or_settled_at_the_terminal(home, telegram, set_up):
    async with at_a_terminal(home, set_up) as (terminal, folder):
        for turn, (name, button) in enumerate({"allowed": "Yes", "denied": "Decline"}.items(), 1):
            await prompt(terminal, f"Please RUN {name}")
            question = await telegram.wait_for_post(ME, f"echo made > {name}", PATIENCE)
            assert not (folder / name).exists()
            await telegram.press(question, button, ME)
            await until(lambda turn=turn: ends_told(telegram) == turn, PATIENCE)
            assert (folder / name).exists() == (name == "allowed")

        await prompt(terminal, "Please RUN interrupted")
        question = await telegram.wait_for_post(ME, "echo made > interrupted", PATIENCE)
        terminal.type("\x1b")
        await home.task_where(label="shop", status="cancelled", notifyPolicy="silent")
        await until(lambda: not question.buttons)

        await prompt(terminal, "Please RUN slowly")
        question = await telegram.wait_for_post(ME, "echo made > slowly", PATIENCE)
        os.mkfifo(folder / "slowly")  # The command does not end until this is read.
        if set_up is codex:
            terminal.type(" ")
            await terminal.expect(f"Yes,{ANY}proceed")
        terminal.type("\r")
        await until(lambda: "terminal" in question.text and not question.buttons)
        reader = await home.cli(folder / "slowly", program="cat")
        assert reader.out == "made\n"
        await until(lambda: ends_told(telegram) == 3, PATIENCE)
        assert len(telegram.posts) == 7

        if set_up is codex:
            await prompt(terminal, "Please FAIL")
            await telegram.wait_for_post(ME, "The script refuses", PATIENCE)
        else:
            await prompt(terminal, "Please EDIT")
            await telegram.press(await telegram.wait_for_post(ME, "-tea\n+coffee", PATIENCE), "Yes", ME)
            await telegram.wait_for_post(ME, "Finished EDIT", PATIENCE)
            assert (folder / "menu.txt").read_text() == "coffee\n"
