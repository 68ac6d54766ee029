"""`taskbell tasks flow`."""

import asyncio
import json
import re
import textwrap
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bot.cli import common, follow
from bot.cli.common import AsJson, Channel, For, To, print_json, warn, with_ledger
from bot.operations import answer_checks, history, views
from bot.operations.access import COMMAND_LINE
from bot.operations.cancel import cancel
from bot.operations.decide import decide
from bot.operations.lookup import find_to_change
from bot.presentation import flow_cards, phrases
from bot.settings import arguments
from ledger import approvals
from ledger.database import Ledger
from ledger.directory import People
from ledger.flows import actions, engine, records, steps
from ledger.flows import lookup as lookups
from ledger.flows.records import Flow, FlowStatus
from ledger.people.history import Action
from ledger.questions.answers import AnswerKind, Given
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.cli import task_text
from taskbell_client.text import one_line

app = typer.Typer(help="List flows, run step files, and act on them.", no_args_is_help=True)

Lookup = Annotated[str, typer.Argument(metavar="LOOKUP", help="A flow id, its start, or its owner's session key.")]
Decider = Annotated[str | None, typer.Option("--for", metavar="PERSON", help="Who decides. By default, the owner.")]

_TABLE_ROWS = 50


@app.command("list")
def list_flows(
    status: Annotated[FlowStatus | None, typer.Option(help="Only this status.")] = None,
    limit: common.Limit = None,
    as_json: AsJson = False,
) -> None:
    """List flows, newest first."""

    async def page(tx: Tx, size: int, after: tuple[int, int] | None = None) -> list[Flow]:
        return await lookups.page(tx, status, size, after)

    async def table(tx: Tx) -> tuple[list[tuple[str, ...]], int]:
        return [await _row(tx, flow) for flow in await page(tx, limit or _TABLE_ROWS)], await lookups.count(tx, status)

    if as_json:
        with_ledger(
            lambda ledger: common.stream_json(ledger, {"status": status}, "flows", page, views.flow_in_full, limit)
        )
    else:
        columns = ("Flow", "Mode", "Status", "Rev", "Controller", "Tasks", "Step", "Goal")
        common.print_listing(columns, *with_ledger(lambda ledger: ledger.read(table)), "No flows.")


async def _row(tx: Tx, flow: Flow) -> tuple[str, ...]:
    counts = await lookups.task_counts(tx, flow)
    return (
        flow.flow_id[:40],
        flow.sync_mode,
        flow.status,
        str(flow.revision),
        one_line(tx.scrub(flow.controller_id or "-"), 24),
        f"{counts.active} active/{counts.total} total",
        one_line(flow.current_step or "-", 24),
        flow.title,
    )


@app.command()
def show(lookup: Lookup, as_json: AsJson = False) -> None:
    """Show one flow, with its steps, tasks and approvals."""

    async def show(tx: Tx) -> None:
        flow = await lookups.find(tx, lookup)
        if as_json:
            print_json(await views.flow_in_full(tx, flow))
            return
        print(phrases.joined(flow_cards.heading(flow), flow_cards.state(flow, tx.now)))
        print(await _step_tree(tx, flow) or (await flow_cards.card(tx, flow)).text, end="\n\n")
        print(_details(tx, flow))
        for position, task in enumerate(await records.tasks_of(tx, flow)):
            print("" if position else "\nTasks\n", f" {task.task_id}  {task.status:<10} {task.title}", sep=" ")
        for approval in await approvals.of_flow(tx, flow.flow_id):
            print(f"\nApproval {approval.approval_id}  {approval.title}: {approval.verdict}")
            for text in filter(None, (approval.prompt, approval.preview)):
                print(textwrap.indent(text, "  "))

    with_ledger(lambda ledger: ledger.read(show))


def _details(tx: Tx, flow: Flow) -> str:
    def brief(value: object) -> str:
        return one_line(tx.scrub(json.dumps(value, ensure_ascii=False)), 200) if value else ""

    facts = {
        "Flow": flow.flow_id,
        "Controller": None if flow.runs_steps else flow.controller_id,
        "Revision": None if flow.runs_steps else str(flow.revision),
        "Step": None if flow.runs_steps else flow.current_step,
        "Waits for": None if flow.runs_steps else brief(json.loads(flow.wait_json or "null")),
        "Blocked by": flow.blocked_task_id,
        "State": brief(flow.state),
        "Signals": brief(flow.signals),
        "Asked by": tx.people.name_of(flow.requested_by),
        "Reports to": str(flow.origin),
        "Notices": task_text.NOTICES[flow.notify_policy],
        "Session": tx.people.public_key(flow.owner_key),
        "Started": common.local_time(flow.created_at),
        "Ended": common.local_time(flow.ended_at) if flow.ended_at else None,
    }
    texts = {
        "Goal": "" if flow.goal.strip() == flow.title else flow.goal,
        "Blocked": flow.blocked_summary,
        "Error": flow.error,
        "Result": flow.summary,
    }
    blocks = [task_text.section(name, tx.scrub(text or "")) for name, text in texts.items()]
    return "\n\n".join(filter(None, (*blocks, common.masked_facts(tx, facts))))


async def _step_tree(tx: Tx, flow: Flow) -> str:
    lines = []
    for depth, step in steps.flattened(await steps.progress_of(tx, flow)):
        took = None if step.status == "skipped" else step.duration(tx.now)
        item = step.description if step.path.endswith("]") else ""
        note = phrases.joined(item, flow_cards.step_note(step, tx.now), "" if took is None else spell_duration(took))
        lines.append(f"{'  ' * depth}{flow_cards.step_icon(step)} {step.id}" + (f": {note}" if note else ""))
    return "\n".join(lines)


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A step file.")],
    to: To = None,
    channel: Channel = None,
    person: For = None,
    arg: common.Arguments = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for its end. Exit 0 only if it succeeded.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check the file, and print its plan as a tree.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check a step file, and have the service run it."""
    from bot.runtimes.step_files.loading import load_plan
    from bot.runtimes.step_files.outline import outline

    settings, origin = common.settings(), common.origin(channel, to)
    plan = asyncio.run(load_plan(settings, file.absolute(), arguments.from_options(arg or ()), Path.cwd()))
    if check:
        engine.check_approvers(plan, settings.rules.people, _id_of(person, settings.rules.people))
        print(settings.rules.scrub.including(plan.secrets)(outline(plan)))
        return

    async def submit(tx: Tx) -> Flow:
        requester = Requester(origin=origin, person_id=_id_of(person, tx.people), created_by=SERVICE)
        flow = await engine.start(tx, replace(plan, node=tx.node), requester)
        await history.record(tx, Action.START, COMMAND_LINE.author, flow)
        return flow

    async def start(ledger: Ledger) -> Flow:
        await follow.give_up_own_place(ledger)
        flow = await ledger.write(submit)
        await common.warn_if_unserved(ledger, "the flow", origin)
        if wait:
            warn(f"flow {flow.flow_id}")
            flow = await _follow(ledger, flow)
        if as_json:
            print_json(await ledger.read(views.flow_in_full, flow))
        elif wait:
            shown = flow_cards.outcome_text(flow)
            print(
                f"{flow.flow_id} ({flow.title}) {flow_cards.state(flow, ledger.clock())}."
                + (f"\n{shown}" if shown else "")
            )
        else:
            print(f"Started the flow {flow.flow_id} ({flow.title}).")
        return flow

    raise typer.Exit(int(with_ledger(start, settings).status is not FlowStatus.SUCCEEDED and wait))


@app.command("cancel")
def cancel_flow(lookup: Lookup, as_json: AsJson = False) -> None:
    """Cancel a flow and its active tasks."""

    async def change(tx: Tx) -> Flow:
        return (await cancel(tx, COMMAND_LINE, lookup, lookups.find)).require_cancelled()

    _change(change, as_json)


@app.command("retry")
def retry_flow(lookup: Lookup, as_json: AsJson = False) -> None:
    """Run again what did not succeed, from the stored file."""
    from bot.operations.retry import retry

    settings = common.settings()

    async def resume(ledger: Ledger) -> str:
        await follow.give_up_own_place(ledger)
        resumed = await retry(ledger, settings, COMMAND_LINE, lookup, lookups.find)
        said = await ledger.read(_changed, await ledger.read(records.get, resumed.ref), as_json)
        return said if as_json else said + flow_cards.retry_remark(resumed)

    print(with_ledger(resume, settings))


@app.command()
def signal(
    lookup: Lookup, event: Annotated[str, typer.Argument(help="The event's name.")], as_json: AsJson = False
) -> None:
    """Send a flow the event that it waits for."""

    async def change(tx: Tx) -> Flow:
        return await actions.signal(tx, await find_to_change(tx, COMMAND_LINE, lookup, lookups.find), event)

    _change(change, as_json)


@app.command()
def approve(lookup: Lookup, person: Decider = None, as_json: AsJson = False) -> None:
    """Give the approval that a flow waits for."""
    _decide(lookup, person, "approve", as_json)


@app.command()
def reject(lookup: Lookup, person: Decider = None, as_json: AsJson = False) -> None:
    """Reject the approval that a flow waits for, which cancels the flow."""
    _decide(lookup, person, "reject", as_json)


@app.command()
def answer(
    lookup: Lookup,
    value: Annotated[
        list[str], typer.Argument(metavar="VALUE...", help="A choice, a text, or name=value for each field.")
    ],
    person: Decider = None,
    as_json: AsJson = False,
) -> None:
    """Answer the `input` step that a flow waits at."""
    _decide(lookup, person, "answer", as_json, value)


def _given(question: approvals.Approval, words: Sequence[str]) -> Given:
    """Read an answer from the command line.

    The shell has split a form's values already, so they are not split again.
    """
    pairs = [word.partition("=") for word in words]
    names = {field.name for field in question.fields}
    if question.kind is AnswerKind.FORM and all(is_pair and name in names for name, is_pair, _ in pairs):
        return {name: value for name, _, value in pairs}
    return " ".join(words)


def _id_of(person: str | None, people: People) -> str:
    return people.require(person).id if person else people.owner


def _decide(lookup: str, person: str | None, kind: str, as_json: bool, words: Sequence[str] = ()) -> None:
    async def run(ledger: Ledger) -> str:
        ref, given = lookup, None
        if words:
            question = await ledger.read(lambda tx: answer_checks.open_question(tx, _id_of(person, tx.people), lookup))
            ref, given = question.approval_id, _given(question, words)
            await answer_checks.require_fit(question.expects, given)
        return await ledger.write(write, ref, given)

    async def write(tx: Tx, ref: str, given: Given | None) -> str:
        person_id = _id_of(person, tx.people)
        approval = await decide(tx, person_id, ref, kind, answer=given, on_behalf=person_id != tx.people.owner)
        if as_json and approval.flow_id:
            return json.dumps(await views.flow_in_full(tx, await records.get(tx, approval.flow_id)), indent=2)
        return json.dumps({"verdict": approval.verdict}) if as_json else f"{approval.title} was {approval.verdict}."

    print(with_ledger(run))


def _change(change: Callable[[Tx], Awaitable[Flow]], as_json: bool) -> None:
    async def write(tx: Tx) -> str:
        return await _changed(tx, await change(tx), as_json)

    print(with_ledger(lambda ledger: ledger.write(write)))


async def _changed(tx: Tx, flow: Flow, as_json: bool) -> str:
    if as_json:
        return json.dumps(await views.flow_in_full(tx, flow), indent=2)
    return f"{flow.flow_id} ({flow.title}) is {flow.status}."


async def _follow(ledger: Ledger, flow: Flow) -> Flow:
    shown = None
    async with aclosing(follow.readings(ledger, partial(records.get, flow_id=flow.flow_id))) as states:
        async for flow in states:
            if not flow.is_live or flow.status is FlowStatus.BLOCKED:
                break
            # A block's parts are not listed, since a reading may miss any of them.
            step, question = re.split(r"[/\[]", flow.current_step or "")[0], flow.wait.get("approvalId")
            if (step, flow.status, question) != shown:
                shown = step, flow.status, question
                how = f"answer {question} VALUE" if flow.wait.get("kind") == "input" else f"approve {question}"
                hint = f". Decide with: taskbell tasks flow {how}" if question else ""
                note = ": ".join(filter(None, (step, flow_cards.what_it_waits_for(flow, ledger.clock()))))
                warn(f"{note or flow.status}{hint}")
    return flow
