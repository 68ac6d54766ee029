"""What the commands look like in a terminal: tables, one task, present trouble and the help."""

import re
import shlex
import sys
from importlib import import_module

import pytest
import typer
from typer.testing import CliRunner

from bot.cli import rules_cache
from bot.cli.app import build_app
from bot.cli.task_list import TaskList
from bot.operations import task_details, trouble
from bot.state_folder import StateFolder
from ledger.delivery import outbox, standing
from ledger.maintenance import audit
from ledger.tasks.records import Runtime, Status
from ledger.timing import HOUR
from taskbell_client.cli import COMMANDS
from taskbell_client.cli.tables import table_lines
from tests.support.home import PEOPLE, finished
from tests.support.ledgers import ACCOUNTS, ClockedLedger

CHILD = "agent:claude:acp:0b9c2f6e-6f0e-4c47-9d0b-7f1f2a3b4c5d"


@pytest.fixture
async def local(home):
    home.configure(**PEOPLE)
    async with ClockedLedger(home.database) as ledger:
        yield ledger


async def test_a_narrow_screen_loses_whole_columns_and_keeps_ids_and_times(home, local):
    task = await local.ended("Review the migration " * 9, runtime=Runtime.ACP, child_session_key=CHILD, run_id="r" * 36)
    for width, gone in ((50, 6), (80, 3), (220, 0)):
        header, row = (await home.cli("tasks", env={"COLUMNS": str(width)})).out.splitlines()
        assert max(len(header), len(row)) <= width
        assert len(re.split(r"  +", header)) == 9 - gone, header
        assert row.startswith(f"{task.task_id}  ") and "…" not in row[:-1]
        assert (CHILD in row, "When" in header and "Took" in header) == (width == 220, width >= 80)


def test_wide_characters_keep_the_columns_in_line():
    lines = table_lines(("Name", "Note"), [("夜間", "バックアップ処理"), ("e\u0301", "a\nb\x1b[31m")], 15)
    assert lines == ["Name  Note", "夜間  バックア…", "e\u0301     a b"]


async def test_show_is_written_for_a_person(home, local):
    task = await local.started("./deploy.sh", "telegram:111", label="Deploy")
    local.skip(200)
    await local.finish(task, Status.FAILED, error="No space left")
    await local.accept_at("telegram:111")
    shown = (await home.cli("tasks", "show", task.task_id, env={"COLUMNS": "80"})).out
    assert shown.startswith("❌ Deploy · failed after")
    assert all(part in shown for part in ("Error\n  No space left", "./deploy.sh", "Sent to telegram:111."))
    assert not re.search(r"\b[a-z]+[A-Z]\w+|\w_\w", shown)


def test_a_plain_call_is_read_as_the_full_parser_would_and_the_rest_is_left_to_it():
    read = TaskList.of_plain_call
    assert read([]) == read(["list"]) == TaskList()
    assert read(["--status=lost", "--since", "1h", "--json"]) == TaskList(status=Status.LOST, since=HOUR, as_json=True)
    for words in ("show x", "--watch", "list --help", "--limit 0", "--limit", "--status done", "--json=1", "list list"):
        assert read(words.split()) is None, words


async def test_present_trouble_is_told_apart_from_old_failures(ledger):
    async def wrong():
        await ledger.check_in(ACCOUNTS)
        return await ledger.read(trouble.present, await ledger.read(audit.summary))

    task = await ledger.ended(to="slack:channel:C1", status=Status.FAILED)
    assert await wrong() == []  # Its result is only on its way.
    await ledger.write(
        outbox.record_not_sent, await ledger.claim("slack:channel:C1"), "HTTP 502", 0, doubt_remains=False
    )
    assert await wrong() == ["1 message undelivered for 1s"]
    (waiting,) = await ledger.read(trouble.waiting, await ledger.read(standing.backlogs))
    assert (waiting.backlog.place, waiting.backlog.notices, waiting.reason) == ("slack:channel:C1", 1, "HTTP 502")
    said = await ledger.read(task_details.delivery, await ledger.fresh(task))
    assert said == "Not sent yet. It waits for slack:channel:C1. Last: HTTP 502."

    await ledger.refuse_at("slack:channel:C1")
    await ledger.beat()
    (address,) = await ledger.read(outbox.results_due)
    await ledger.accept_at(address)
    assert await wrong() == []
    said = await ledger.read(task_details.delivery, await ledger.fresh(task))
    assert said == f"Sent to me's DM, {address}, because slack:channel:C1 could not be reached."

    await ledger.new()
    await ledger.serve_for(HOUR)
    assert await wrong() == ["1 task stuck"]


async def test_a_second_list_loads_no_settings_yet_masks_and_follows_them(home, local):
    await local.new("uses hunter-two-secret and later-secret")
    script = "import sys, atexit; from bot.cli.main import main; atexit.register(lambda: print(*sys.modules)); main()"

    async def listed():
        return (await finished(await home.spawn("-P", "-c", script, "tasks", "list", program=sys.executable))).out

    home.configure(secrets=["hunter-two-secret"], **PEOPLE)
    first, second = await listed(), await listed()
    assert "pydantic" in first.split()
    assert {"pydantic", "typer", "rich", "ledger.features", "adapters.contract"}.isdisjoint(second.split())
    assert "hunter-two" not in second and "later-secret" in second
    assert b"hunter-two" not in bytes.fromhex(home.database.with_name("rules-cache").read_text().split()[1])
    home.configure(secrets=["later-secret"], **PEOPLE)
    assert "later-secret" not in await listed()
    (home.state / "taskbell.toml").write_text("owner = ")
    (await home.cli("tasks", "list")).refused(2, "not valid TOML")


async def test_a_damaged_cache_of_the_settings_is_made_anew(home, local):
    folder, cache = StateFolder(home.state), home.database.with_name("rules-cache")
    await rules_cache.open_to_read(folder).close()
    cache.write_text(cache.read_text()[:90])
    async with rules_cache.open_to_read(folder) as ledger:
        assert [person.name for person in ledger.rules().people.persons] == list(PEOPLE["people"])


def commands(command, path=()):
    yield path, command
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*path, name))


def parse(root, words):
    """Check a call as its command would, and run nothing."""
    if is_clients(words):
        module = import_module(f"taskbell_client.cli.{words[0]}")
        return module.parser().parse_args(words[1:])
    command, context = root, None
    while words and words[0] in getattr(command, "commands", {}):
        context = typer.Context(command, context)
        command, words = command.commands[words[0]], words[1:]
    return command.make_context("taskbell", list(words), context)


def is_clients(words):
    return bool(words) and words[0] in COMMANDS and words[0] != "tasks"


def test_every_help_is_grouped_fits_and_has_an_example_that_parses():
    app = build_app()
    root, faults = typer.main.get_command(app), []
    for path, command in commands(root):
        if command.hidden:
            continue
        if is_clients(path):
            text = import_module(f"taskbell_client.cli.{path[0]}").parser().format_help()
        else:
            text = CliRunner().invoke(app, [*path, "--help"], prog_name="taskbell", terminal_width=78).output
        examples = re.findall(r"^  (taskbell .*)", text.partition("\nExample")[2], re.MULTILINE)
        is_long_list = len(getattr(command, "commands", ())) > 6
        problems = {
            "no example": not any(f"{each} ".startswith(" ".join(("taskbell", *path, ""))) for each in examples),
            "a type's name": re.search(r"<(list|str|int|float|path|bool)\b|\[x?[\d.]+<=|\{[A-Z]", text),
            "a cut summary": re.search(r"[a-z]\.\.\.$", text, re.MULTILINE) and not is_clients(path),
            "ungrouped commands": "Other commands" in text or (is_long_list and "\nCommands:" in text),
            "too wide": any(len(line) > 80 for line in text.splitlines()),
        }
        faults += [(" ".join(path), name) for name, found in problems.items() if found]
        for example in examples:
            parse(root, shlex.split(re.split(" [<&|]", example)[0])[1:])
    assert not faults, str(faults)
