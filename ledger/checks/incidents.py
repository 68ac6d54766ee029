"""Take a check down and bring it up again. Every change to a check ends in `settle`."""

from dataclasses import replace

from ledger.checks import alerts, deadlines, hosts, reasons, records
from ledger.checks.alerts import AlertKind
from ledger.checks.recipients import OWN_CHAT
from ledger.checks.records import Check
from ledger.delivery.notices import NoticePayload
from ledger.tasks import records as tasks
from ledger.tasks.records import ACTIVE, Task
from ledger.timing import spell_duration
from ledger.transaction import Tx

OPEN_RUN = f"{ACTIVE} AND check_id IS NOT NULL AND check_id = :check_id"


async def open_runs(tx: Tx, check: Check, only: str = "TRUE", most: int = 2**31, **params: object) -> list[Task]:
    """List a check's runs that have not ended, the oldest first. There can be a thousand."""
    if not check.open_runs:
        return []
    running = f"{OPEN_RUN} AND ({only}) ORDER BY created_at, seq LIMIT {most}"
    return await tasks.select(tx, running, check_id=check.check_id, **params)


async def count_open_runs(tx: Tx, check: Check) -> int:
    return int(await tx.value(f"SELECT count(*) FROM task_runs WHERE {OPEN_RUN}", check_id=check.check_id))


async def settle(tx: Tx, check: Check, result: NoticePayload | None = None) -> Check:
    """Store a check, after alerting if it has gone down or recovered. `result` is that of a run which just ended."""
    if _is_in_trouble(check):
        if check.down_since is None:
            check = check._replace(down_since=tx.now)
        if check.first_told_at is None and check.muted_until is None:
            check = await _alert_first(tx, check, result)
    elif check.down_since is not None:
        check = await _recover(tx, check, result)
    # The deadlines of open runs are not known here. Waking too early only costs a look.
    wake_at = deadlines.earliest(deadlines.of_check(check), check.wake_at if check.open_runs else None)
    return await records.save(tx, check._replace(wake_at=wake_at))


async def miss(tx: Tx, check: Check, why: str) -> Check:
    """Take a check down until its next good run."""
    return await settle(tx, check._replace(missed=why))


async def note(tx: Tx, check: Check, text: str, task_id: str = "") -> None:
    """Tell a check's chat of something that does not take it down."""
    if check.muted_until is None:
        await alerts.add(tx, check, AlertKind.NOTE, [OWN_CHAT], NoticePayload(ref=task_id, text=text), text)


async def alert_again(tx: Tx, check: Check, to: list[str], why_now: str) -> Check:
    await _alert(tx, check, AlertKind.STILL_DOWN, to, why_now)
    return check._replace(alerted=tuple(dict.fromkeys([*check.alerted, *to])))


async def end_mute(tx: Tx, check: Check) -> Check:
    check = check._replace(muted_until=None, muted_by=None)
    if check.down_since is None:
        return check
    await alerts.show_response(tx, check, "muted", None)
    check = await alert_again(tx, check, list(check.alerted or [OWN_CHAT]), "Its mute has ended.")
    return check._replace(first_told_at=check.first_told_at or tx.now, last_told_at=tx.now)


def _is_in_trouble(check: Check) -> bool:
    """Whether a check should be down.

    Once it is down, a run that fails is no recovery, even if more failures in a row are allowed.
    """
    if check.missed or check.hung or hosts.failing(check):
        return True
    return check.down_since is not None and any(
        host.failures and host.last_run_at >= check.down_since for host in check.hosts.values()
    )


async def _alert_first(tx: Tx, check: Check, result: NoticePayload | None) -> Check:
    if result and result.status and result.status.is_failure:
        in_a_row = max((host.failures for host in check.hosts.values()), default=0)
        streak = f"{in_a_row} failures in a row." if in_a_row > 1 else ""
        payload = _with_remarks(result, streak, reasons.last_good_run(check, tx.now))
        await alerts.add(tx, check, AlertKind.DOWN, [OWN_CHAT], payload, f"{result.remark} {check.runs[-1].reason}")
    else:
        await _alert(tx, check, AlertKind.DOWN, [OWN_CHAT])
    return check._replace(alerted=(OWN_CHAT,), first_told_at=tx.now, last_told_at=tx.now)


async def _alert(tx: Tx, check: Check, kind: AlertKind, to: list[str], why_now: str = "") -> None:
    failed = [run.task_id for run in check.runs if run.has_failed and not check.missed]
    cause = reasons.why_down(check)
    payload = NoticePayload(ref=check.hung_task_id or "".join(failed[-1:]), text=cause)
    await alerts.add(tx, check, kind, to, _with_remarks(payload, why_now, reasons.last_good_run(check, tx.now)), cause)


async def _recover(tx: Tx, check: Check, result: NoticePayload | None) -> Check:
    down_for = spell_duration(tx.now - (check.down_since or tx.now))
    has_worked = result is not None and result.status == "succeeded"
    text = f"It works again, after being down for {down_for}." if has_worked else f"It was down for {down_for}."
    await alerts.close(tx, check)
    payload = _with_remarks(result or NoticePayload(), text)
    await alerts.add(tx, check, AlertKind.RECOVERED, check.alerted, payload, payload.remark)
    return check._replace(
        down_since=None, alerted=(), escalated=(), first_told_at=None, last_told_at=None, acknowledged_by=None
    )


async def recover_on_one_host(tx: Tx, check: Check, result: NoticePayload) -> None:
    text = f"It works again there, but has not recovered{reasons.on_hosts(list(hosts.failing(check)))}."
    payload = _with_remarks(result, text)
    await alerts.add(tx, check, AlertKind.PARTLY_RECOVERED, check.alerted, payload, payload.remark)


def _with_remarks(payload: NoticePayload, *remarks: str) -> NoticePayload:
    return replace(payload, remark=" ".join(filter(None, (payload.remark, *remarks))))
