"""`/tasks remind` and `/tasks cron`. Neither supplies or shows a shell line."""

from functools import partial

from adapters.contract import Button, Card, Entry, Reply
from bot.chat.commands.request import Operation, Request, say
from bot.chat.commands.started import started
from bot.operations import schedules
from bot.runtimes import cron
from ledger.cron import jobs
from ledger.cron.jobs import CronJob
from ledger.database import Ledger
from ledger.errors import Forbidden, Invalid, NotFound
from ledger.timing import MINUTE, spell_duration
from ledger.transaction import Tx
from taskbell_client.text import one_line

_ROWS = 5
_USAGE = "Write it as: /tasks cron, or /tasks cron pause|resume|run|remove NAME"
_OTHER_WORDS = {"disable": "pause", "enable": "resume", "rm": "remove", "delete": "remove"}


async def remind(ledger: Ledger, request: Request) -> Operation:
    if not request.words:
        raise Invalid("Write it as: /tasks remind WHEN TEXT, where WHEN is like 20m, 17:00 or tomorrow 9am.")
    typed = request.exact.split(maxsplit=1)[-1] if request.words[0].lower() == "me" else request.exact
    prepared = await schedules.prepare_reminder(ledger, request.actor, typed)

    async def add(tx: Tx) -> Reply:
        job = await schedules.remind(tx, request.actor, prepared)
        text = f"I will remind you {_when(tx, job, prepared.at)}: {one_line(job.payload.value, 200)}"
        return Reply(Card(text=text, buttons=(Button("Remove", f"cron remove {job.job_id}"),)))

    return add


async def manage(ledger: Ledger, request: Request) -> Operation:
    """Handle `/tasks cron`. A button of its list sends `page START [VERB ID] MARK`, so that the list is redrawn."""
    words, start = list(request.words), None
    if words[:1] == ["page"] and words[1:] and words[1].isdecimal():
        start, words = int(words[1][:6]), words[2:-1]
    verb = words[0].lower().rstrip(".") if words else "list"
    verb, name = _OTHER_WORDS.get(verb, verb), " ".join(words[1:]).strip("`\"'“”")
    if verb == "list" and not name:
        return partial(_list, request=request, start=start or 0)
    if verb not in ("pause", "resume", "run", "remove") or not name:
        raise Invalid(_USAGE)
    if verb == "run":
        return await _prepare_run(ledger, request, name)

    async def change(tx: Tx) -> Reply:
        outcome = await _change(tx, request, verb, await schedules.find(tx, request.actor, name))
        if start is None:
            return say(outcome, replaces_pressed=request.pressed)
        return await _list(tx, request, start, outcome)

    return change


async def _change(tx: Tx, request: Request, verb: str, job: CronJob) -> str:
    await schedules.require_change(tx, request.actor, job, verb)
    if verb == "remove":
        if not job.is_reminder:
            raise Invalid(f"Only reminders are removed in chat. To stop {job.name}: /tasks cron pause {job.job_id}")
        await jobs.remove(tx, job)
        return f"Removed the reminder: {one_line(job.payload.value, 200)}"
    job = await jobs.switch(tx, job, request.actor.author, enabled=verb == "resume")
    if not job.enabled:
        return f"Paused {job.name}."
    return f"Resumed {job.name}." + (f" It is next due {_when(tx, job, job.next_run_at)}." if job.next_run_at else "")


async def _prepare_run(ledger: Ledger, request: Request, name: str) -> Operation:
    async def allowed(tx: Tx, lookup: str) -> CronJob:
        job = await schedules.find(tx, request.actor, lookup)
        schedules.require_run(request.actor, request.settings, job)
        return job

    prepared = await cron.prepare(request.settings, await ledger.read(allowed, name))

    async def run(tx: Tx) -> Reply:
        await allowed(tx, prepared.job_id)  # The settings may have changed meanwhile.
        task = await cron.run_by_hand(tx, prepared, request.actor.author, request.actor.access.as_asker())
        return await started(tx, "Starting", task)

    return run


async def _list(tx: Tx, request: Request, start: int, text: str = "") -> Reply:
    found = await schedules.ids_of_chat(tx, request.actor)
    if not found:
        empty = "This chat has no schedules. Set a reminder with /tasks remind 20m TEXT"
        return say(f"{text}\n{empty}".strip(), replaces_pressed=request.is_on_own_list)
    start = min(start, (len(found) - 1) // _ROWS * _ROWS)
    shown = enumerate(await jobs.with_ids(tx, found[start : start + _ROWS]), start + 1)
    entries = tuple([await _entry(tx, request, job, number, start) for number, job in shown])
    buttons = (
        *([Button("Previous", f"cron page {max(0, start - _ROWS)} {request.mark}")] if start else []),
        *([Button("Next", f"cron page {start + _ROWS} {request.mark}")] if found[start + _ROWS :] else []),
    )
    footer = f"{start + 1}–{start + len(entries)} of {len(found)}" if buttons else ""
    return Reply(Card("Schedules", text=text, entries=entries, footer=footer, buttons=buttons), request.is_on_own_list)


async def _entry(tx: Tx, request: Request, job: CronJob, number: int, start: int) -> Entry:
    def button(label: str) -> Button:
        return Button(label, f"cron page {start} {label.lower()} {job.job_id} {request.mark}")

    buttons = [button("Run")] if _may_run(request, job) else []
    if await schedules.may_change(tx, request.actor, job):
        buttons.append(button("Remove" if job.is_reminder else "Pause" if job.enabled else "Resume"))
    upcoming = _when(tx, job, job.next_run_at) if job.next_run_at else "paused"
    if job.is_reminder:
        note = "" if request.actor.place.is_direct else f"For {tx.people.name_of(job.requested_by)}"
        title = f"🔔 {job.payload.value}"
    else:
        named = request.settings.current.jobs.get(job.named_job or "")
        repeats = str(job.schedule) if job.schedule.cron or job.schedule.every else ""
        note, title = " · ".join(filter(None, (repeats, one_line(named.description, 80) if named else ""))), job.name
    return Entry(f"{number}. {one_line(title, 60)}", facts=upcoming, note=note, buttons=tuple(buttons), tag=str(number))


def _may_run(request: Request, job: CronJob) -> bool:
    try:
        schedules.require_run(request.actor, request.settings, job)
    except (Forbidden, Invalid, NotFound):
        return False
    return True


def _when(tx: Tx, job: CronJob, instant: int) -> str:
    wait = max(0, instant - tx.now)
    rounded = round(wait / MINUTE) * MINUTE if wait > MINUTE else -(-wait // 1000) * 1000
    return f"{job.schedule.spoken(instant, tx.now)} ({f'in {spell_duration(rounded)}' if wait else 'now'})"
