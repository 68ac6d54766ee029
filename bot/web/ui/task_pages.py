"""The pages of tasks, of one task, and of one session."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from bot.operations import task_details, views
from bot.web.common import After, TheLedger
from bot.web.downloads import download
from bot.web.ui import answers, questions
from bot.web.ui.paging import ONE_MORE, PAGE_SIZE, Page
from bot.web.ui.rendering import render
from bot.web.ui.rows import row_facts
from ledger import approvals
from ledger.delivery import results, system_events
from ledger.errors import Invalid
from ledger.people import last_routes
from ledger.tasks import files, listing, lookup, outcomes, related, timeline
from ledger.tasks.records import Runtime, Status, Task
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable

_LOG_BYTES = 64 * 1024
_STATUS_CHOICES = {
    "active": tuple(status for status in Status if status.is_active),
    "ended": tuple(status for status in Status if not status.is_active),
    "issues": tuple(status for status in Status if status.is_failure),
    "undelivered": tuple(status for status in Status if not status.is_active),
    **{status.value: (status,) for status in Status},
}
Typed = Annotated[str, Query(max_length=255)]

router = APIRouter()


@router.get("/tasks")
async def list_tasks(
    request: Request,
    ledger: TheLedger,
    after: After,
    q: Typed = "",
    status: Typed = "",
    runtime: Typed = "",
    session: Typed = "",
) -> Response:
    if status not in ("", *_STATUS_CHOICES) or runtime not in ("", *Runtime):
        raise Invalid("There is no such status or kind of task.")
    wanted = listing.Filter(Runtime(runtime) if runtime else None, session=printable(session), text=q.strip())
    lists = await ledger.read(_lists, wanted, status, after)
    return render(
        request,
        "tasks.html",
        filters={"q": q, "status": status, "runtime": runtime, "session": session},
        statuses=_STATUS_CHOICES,
        runtimes=Runtime,
        lists=lists,
        **await row_facts(request, *(page.shown for page in lists.values())),
        has_jobs=bool(request.app.state.settings.current.jobs),
        counts=await ledger.read(listing.counts),
        **await ledger.read(questions.most_urgent),
    )


@router.get("/tasks/{ref}")
async def show_task(request: Request, ledger: TheLedger, ref: str) -> Response:
    about = await ledger.read(_about_task, ref)
    facts = await row_facts(request, [about["task"]], about["children"].shown)
    answer = await answers.formatted(ledger, about["result_text"], [about["task"]])
    return render(request, "task.html", answer=answer, **facts, **about)


@router.get("/tasks/{ref}/files/{name}")
async def get_file(ledger: TheLedger, ref: str, name: str) -> Response:
    return await download(ledger, await ledger.read(lookup.find, ref), name)


@router.get("/sessions/{key:path}")
async def show_session(request: Request, ledger: TheLedger, key: str) -> Response:
    stored = ledger.rules().people.stored_key(key := printable(key))
    if not stored:
        raise Invalid("Say which session: give its key.")
    events = await ledger.read(system_events.waiting_in, stored, ONE_MORE)
    lists = await ledger.read(_lists, listing.Filter(session=key))
    runs_in_it = await ledger.read(related.newest_run_in, stored, 10)
    return render(
        request,
        "session.html",
        key=ledger.rules().people.public_key(stored),
        route=await ledger.read(last_routes.last_route, stored),
        events=events[:PAGE_SIZE],
        has_more_events=len(events) > PAGE_SIZE,
        runs_in_it=runs_in_it,
        lists=lists,
        **await row_facts(request, runs_in_it, *(page.shown for page in lists.values())),
        questions=await ledger.read(questions.of, await ledger.read(approvals.of_chat, stored)),
    )


async def _lists(
    tx: Tx, wanted: listing.Filter, status: str = "", after: tuple[int, int] | None = None
) -> dict[str, Page[Task]]:
    """Return the tasks of one choice of status, or else both the active and the ended."""
    return {choice: await _page(tx, wanted, choice, after) for choice in ([status] if status else ["active", "ended"])}


async def _page(tx: Tx, wanted: listing.Filter, choice: str, after: tuple[int, int] | None) -> Page[Task]:
    """Read one page. Ended tasks are sorted by their end, so that a long one is at the top when it ends."""
    if choice == "active":  # The running come first, however many are queued. A later page of those is `queued`.
        found = await listing.page(tx, replace(wanted, status=Status.RUNNING), ONE_MORE, after)
        return Page(found + await listing.page(tx, replace(wanted, status=Status.QUEUED), ONE_MORE - len(found)))
    among, wanted = _STATUS_CHOICES[choice], replace(wanted, undelivered=choice == "undelivered")
    is_by_end = not any(status.is_active for status in among)
    read = listing.last_ended if is_by_end else listing.page
    return Page(await read(tx, replace(wanted, among=among), ONE_MORE, after), is_by_end)


async def _about_task(tx: Tx, ref: str) -> dict[str, Any]:
    task = await lookup.find(tx, ref)
    log, is_cut = await views.end_of_log(tx, task, _LOG_BYTES)
    linked = await related.newest_children(tx, task.task_id, ONE_MORE)
    text, output = results.text_and_output(task, outcomes.Outcome.of(task))
    return {
        "task": task,
        "delivery": await task_details.delivery(tx, task),
        "relation_to_parent": await task_details.relation_to_parent(tx, task),
        "result_text": text,
        "result_output": "" if task.is_live or log else output,
        "log": log,
        "is_log_cut": is_cut,
        "events": await timeline.of(tx, task.task_id),
        "attachments": [file for file in await files.of(tx, task.task_id) if file.name != files.LOG],
        "children": Page([child for child in linked if child.task_id not in (task.retried_as, task.continued_as)]),
        "questions": await questions.of(tx, await approvals.of_tasks(tx, [task.task_id])),
    }
