import io
from dataclasses import replace

import pytest

from ledger import file_transfers
from ledger.addresses import Origin
from ledger.board import rows
from ledger.errors import Ambiguous, Conflict, Invalid, NotFound, TooLarge
from ledger.tasks import files, listing, lookup, transitions
from ledger.tasks import records as tasks
from ledger.tasks.lookup import Scope
from ledger.tasks.records import NotifyPolicy, Runtime, Status
from ledger.tasks.transitions import Progress
from ledger.timing import DAY, MINUTE
from taskbell_client.scrubbing import Scrubber
from tests.support.ledgers import PEOPLE

CHANNEL = "agent:main:slack:channel:C1"


async def test_a_task_goes_from_queued_to_its_end_with_a_timeline(ledger):
    task = await ledger.started("make test", "telegram:111")
    ledger.skip(2000)
    await ledger.change(transitions.advance, task, Progress("step 1", 10))
    await ledger.change(transitions.advance, task, Progress("step 2"))
    task = await ledger.finish(task, summary="41 passed")
    assert await ledger.events(task) == ["created", "started", "progress", "succeeded"]
    began = task.created_at
    assert task.to_json(PEOPLE) == {
        "taskId": task.task_id,
        "runtime": "cli",
        "agentId": "main",
        "requestedBy": "me",
        "requesterSessionKey": "agent:main:main",
        "ownerKey": "agent:main:main",
        "requesterOrigin": {"channel": "telegram", "to": "111"},
        "task": "make test",
        "status": "succeeded",
        "deliveryStatus": "pending",
        "notifyPolicy": "done_only",
        "createdAt": began,
        "startedAt": began,
        "endedAt": began + 2000,
        "lastEventAt": began + 2000,
        "cleanupAfter": began + 2000 + 7 * DAY,
        "progressSummary": "step 2",
        "percent": 10,
        "terminalSummary": "41 passed",
    }


@pytest.mark.parametrize(
    ("details", "policy"),
    [
        ({}, "silent"),
        ({"to": "telegram:111"}, "done_only"),
        ({"session_key": CHANNEL}, "done_only"),
        ({"runtime": Runtime.ACP}, "done_only"),
        ({"runtime": Runtime.SUBAGENT}, "done_only"),
        ({"runtime": Runtime.CRON, "to": "telegram:111"}, "silent"),
    ],
)
async def test_default_policies(ledger, details, policy):
    task = await ledger.ended(notify_policy=None, **details)
    assert task.notify_policy == policy
    assert len(await ledger.notices()) == (policy != "silent")
    assert (task.delivery_status == "not_applicable") == (policy == "silent")


async def test_the_first_terminal_status_stands_and_a_later_result_is_only_noted(ledger):
    task = await ledger.started(to="telegram:111")
    await ledger.change(transitions.cancel, task, "ana")
    for _ in range(2):
        task = await ledger.finish(task, summary="done anyway")
    assert (task.status, task.error, task.terminal_summary) == ("cancelled", "Cancelled by ana.", None)
    assert await ledger.events(task) == ["created", "started", "cancelled", "late_result"]
    assert len(await ledger.notices()) == 1


async def test_a_queued_task_can_end(ledger):
    task = await ledger.finish(await ledger.new(), Status.FAILED, error="no runner")
    assert (task.status, task.started_at) == ("failed", None)


async def test_the_policy_can_change_until_the_end(ledger):
    quiet, loud = await ledger.started(to="telegram:111"), await ledger.started(notify_policy=NotifyPolicy.SILENT)
    await ledger.change(transitions.set_notify_policy, quiet, NotifyPolicy.SILENT)
    await ledger.change(transitions.set_notify_policy, loud, NotifyPolicy.DONE_ONLY)
    assert (await ledger.finish(quiet)).delivery_status == "not_applicable"
    assert (await ledger.finish(loud)).delivery_status == "session_queued"
    with pytest.raises(Conflict, match="already ended"):
        await ledger.change(transitions.set_notify_policy, loud, NotifyPolicy.SILENT)


async def test_progress_about_an_earlier_moment_does_not_replace_later_progress(ledger):
    task = await ledger.started()
    ledger.skip(1000)
    await ledger.change(transitions.advance, task, Progress("said on purpose"))
    task = await ledger.change(
        transitions.advance, task, Progress("printed before", output="log"), ledger.clock() - 500
    )
    assert (task.progress_summary, task.output_tail) == ("said on purpose", "log")


async def test_children_inherit_and_a_cancel_reaches_them_all(ledger):
    top = await ledger.started(to="slack:channel:C1", requester="ana")
    done = await ledger.ended(parent=top)
    grandchild, child = await ledger.started(parent=done), await ledger.started(parent=top)
    assert (grandchild.owner_key, grandchild.requested_by, grandchild.origin) == (CHANNEL, "ana", top.origin)
    top = await ledger.change(transitions.cancel, top, "me")
    assert [(await ledger.fresh(task)).status for task in (done, grandchild, child)] == [
        "succeeded",
        "cancelled",
        "cancelled",
    ]
    with pytest.raises(Conflict, match="takes no new children"):
        await ledger.new(parent=top)


async def test_the_children_of_a_failed_task_go_on(ledger):
    top = await ledger.started()
    child = await ledger.started(parent=top)
    await ledger.finish(top, Status.FAILED)
    assert (await ledger.fresh(child)).status == "running"


async def test_an_idempotency_key_belongs_to_its_caller(ledger):
    first = await ledger.new(idempotency_key="k")
    assert (await ledger.new("other text", idempotency_key="k")).task_id == first.task_id
    assert (await ledger.new(idempotency_key="k", created_by="token:ci")).task_id != first.task_id


async def test_text_has_limits_and_is_stored_clean(ledger):
    with pytest.raises(TooLarge, match="256 KiB"):
        await ledger.new("é" * (128 * 1024 + 1))
    with pytest.raises(Invalid):
        await ledger.new(" \x00\n")
    ledger.current_rules = replace(ledger.current_rules, scrub=Scrubber(["hunter2"]))
    await ledger.ended("a\x00b hunter2", label="\x1b[1mhunter2", status=Status.FAILED, error="hunter2\udc80")
    for table in ("task_runs", "task_events", "notices"):
        assert "hunter2" not in str(await ledger.read(lambda tx, table=table: dump(tx, table)))


async def dump(tx, table):
    return [tuple(row) for row in await tx.rows(f"SELECT * FROM {table}")]


async def test_lookups(ledger, monkeypatch):
    monkeypatch.setattr(tasks, "new_id", iter(["bcd234", "bcd234", "bcf567", "x99999"]).__next__)
    old, new = await ledger.started("old", run_id="nightly"), await ledger.started("new", run_id="nightly")
    other = await ledger.new(to="slack:channel:C1", child_session_key="agent:codex:acp:1")

    async def find(name, **options):
        return (await ledger.read(lookup.find, name, **options)).task_id

    assert [await find(name) for name in (" BCD234 ", "bcd", "nightly", "agent:main:main")] == ["bcd234"] * 2 + [
        "bcf567"
    ] * 2
    assert await find(CHANNEL) == await find("agent:codex:acp:1") == other.task_id
    for ambiguous in (find("bc"), find("nightly", to_change=True)):
        with pytest.raises(Ambiguous, match=r"bcf567 \(new, running\); bcd234 \(old, running\)"):
            await ambiguous
    await ledger.finish(new)
    assert await find("nightly", to_change=True) == old.task_id
    for unknown in ("zzz", "%", "_cd234", "", "\x00"):
        with pytest.raises(NotFound):
            await find(unknown)


async def test_a_chat_reaches_its_own_tasks_and_those_it_was_told_of(ledger):
    in_thread = await ledger.new(to="slack:channel:C1:thread:1.2")
    told = await ledger.ended(session_key="agent:main:direct:ana", to="discord:channel:200")
    await ledger.accept_at("discord:channel:200")

    async def reached(key, dm_of=None):
        found = await ledger.read(listing.page, listing.Filter(scope=Scope.of_chat(key, dm_of)), 10)
        return {task.task_id for task in found}

    assert await reached(CHANNEL) == await reached(f"{CHANNEL}:thread:1.2") == {in_thread.task_id}
    assert (
        await reached("agent:main:discord:channel:200")
        == await reached("agent:main:direct:ana", "ana")
        == {told.task_id}
    )
    assert await reached(f"{CHANNEL}:thread:9.9") == await reached("agent:main:slack:channel:C12") == set()
    assert await reached("agent:main:direct:me", "me") == {in_thread.task_id, told.task_id}


async def test_the_board_has_five_active_first_then_the_last_day(ledger):
    await ledger.ended("yesterday", "slack:channel:C1")
    ledger.skip(DAY + 1)
    for number in range(3):
        await ledger.started(f"active {number}", "slack:channel:C1:thread:1.2")
    for number in range(4):
        await ledger.ended(f"ended {number}", "slack:channel:C1")
    await ledger.new("elsewhere", "slack:channel:C2")
    board = await ledger.read(rows.recent, CHANNEL)
    assert [task.title for task in board.subjects] == ["active 2", "active 1", "active 0", "ended 3", "ended 2"]
    assert board.more == 2
    assert len((await ledger.read(rows.recent, f"{CHANNEL}:thread:1.2")).subjects) == 3


async def test_a_telegram_groups_board_leaves_out_its_topics(ledger):
    await ledger.new(to="telegram:-100123:topic:42")
    assert (await ledger.read(rows.recent, "agent:main:telegram:group:-100123")).subjects == []


async def test_the_snapshot_leads_with_failures_only_when_nothing_is_active(ledger):
    async def titles():
        return [task.title for task in (await ledger.read(rows.status, CHANNEL)).subjects]

    await ledger.ended("old", "slack:channel:C1")
    ledger.skip(6 * MINUTE)
    await ledger.ended("failed", "slack:channel:C1", status=Status.FAILED)
    await ledger.ended("fine", "slack:channel:C1")
    assert await titles() == ["failed", "fine"]
    await ledger.started("active", "slack:channel:C1")
    assert await titles() == ["active", "fine", "failed"]


async def test_pages_neither_skip_nor_repeat_tasks_of_the_same_millisecond(ledger):
    made = [(await ledger.new()).task_id for _ in range(7)]
    seen, after = [], None
    while page := await ledger.read(
        listing.page, listing.Filter(status=Status.QUEUED, session="agent:main:main"), 3, after
    ):
        seen += [task.task_id for task in page]
        after = (page[-1].created_at, page[-1].seq)
    assert seen == made[::-1]


async def test_a_file_comes_back_whole_and_can_be_replaced(ledger):
    task, data = await ledger.new(origin=Origin()), bytes(range(256)) * 10_000
    await file_transfers.store(ledger, task.task_id, "a.bin", io.BytesIO(b"first"))
    stored = await file_transfers.store(ledger, task.task_id, "a.bin", io.BytesIO(data))
    assert await ledger.read(files.contents, stored) == data
    assert await ledger.read(files.of, task.task_id) == [stored]
    for name in ("../x", "..", "a\nb", ""):
        with pytest.raises(Invalid):
            await file_transfers.store(ledger, task.task_id, name, io.BytesIO())


async def test_a_run_id_may_look_like_a_secret_and_a_task_may_be_its_own_parent(ledger):
    task = await ledger.started(run_id="sk-train-2026-12-31-run-0001")
    await ledger.write(tasks.update, task, parent_task_id=task.task_id)
    assert (
        await ledger.change(transitions.cancel, await ledger.read(lookup.find, task.run_id), "me")
    ).status == "cancelled"
