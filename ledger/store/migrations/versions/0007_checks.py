"""Checks and their alerts. Each watch and each cron job becomes a check.

`watches` is emptied and not dropped, since a job that is running during the upgrade still writes its result there.
"""

import json
import re
import secrets
import time
import uuid
from collections import defaultdict, deque
from typing import Any

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import counter, flag, index, number, text

revision = "0007"
down_revision = "0006"

_DAY = 86_400_000
_KEPT_RUNS = 30
_RETIRED_AFTER = 30 * _DAY
_ORIGIN = ("origin_channel", "origin_to", "origin_account_id", "origin_thread_id")
_ACTIVE = "status IN ('queued', 'running')"


def upgrade() -> None:
    checks = create_checks()
    create_alerts()
    op.add_column("task_runs", text("check_id"))
    index("task_runs", "of_check", "check_id", "created_at", where=f"{_ACTIVE} AND check_id IS NOT NULL")
    Carrier(checks).carry_over()
    op.drop_index("task_runs_watched")
    op.drop_table("watch_hosts")
    op.execute("DELETE FROM watches")


def create_checks() -> sa.Table:
    lists = ("escalations", "owners", "alerted", "escalated", "excused")
    checks = op.create_table(
        "checks",
        text("check_id", required=True, primary_key=True),
        text("uuid", required=True, unique=True),
        *(text(name, required=True) for name in ("name", "slug", "requested_by", "requester_session_key")),
        *(text(name, required=True) for name in ("created_by", "command", "tz")),
        *map(
            text,
            (*_ORIGIN, "series", "named_job", "cron", "missed", "hung_task_id", "hung", "acknowledged_by", "muted_by"),
        ),
        text("job_id", sa.ForeignKey("cron_jobs.job_id", ondelete="CASCADE")),
        *(text(name, required=True, server_default="[]") for name in lists),
        *(text(name, required=True) for name in ("runs", "hosts")),
        *(number(name, required=True) for name in ("created_at", "grace", "after_failures", "remind_every")),
        *map(counter, ("open_runs", "back_at", "slow_told_to", "paused_for")),
        *map(number, ("every", "max_run", "last_run_at", "last_good_at", "expected_at", "down_since")),
        *map(number, ("first_told_at", "last_told_at", "muted_until", "wake_at", "paused_at")),
        *map(flag, ("is_automatic", "is_spooled", "unconfirmed")),
    )
    index("checks", "by_slug", "slug", "requested_by")
    index("checks", "by_person", "requested_by", "series")
    index("checks", "by_session", "requester_session_key")
    index("checks", "by_job", "job_id", where="job_id IS NOT NULL", unique=True)
    index("checks", "due", "wake_at", where="wake_at IS NOT NULL")
    return checks


def create_alerts() -> None:
    op.create_table(
        "check_alerts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        text("check_id", sa.ForeignKey("checks.check_id", ondelete="CASCADE"), required=True),
        *(text(name, required=True) for name in ("kind", "recipient", "facts", "brief")),
        *map(text, ("acknowledged", "muted")),
        number("created_at", required=True),
        number("last_good_at"),
        number("notice_id", sa.ForeignKey("notices.id", ondelete="CASCADE")),
        flag("is_open"),
        sqlite_autoincrement=True,
    )
    index("check_alerts", "by_check", "check_id")
    index("check_alerts", "by_notice", "notice_id", "created_at")


class Carrier:
    """Makes the checks. One that was failing or overdue starts as down and told, so its recovery is not lost."""

    def __init__(self, checks: sa.Table) -> None:
        self._checks = checks
        self._database = op.get_bind()
        self._now = time.time_ns() // 1_000_000
        self._taken: set[tuple[str, str]] = set()
        self._ids: set[str] = set()
        self._hosts = defaultdict(list)
        for host in self._rows("SELECT * FROM watch_hosts"):
            self._hosts[host.watch_key].append(host)
        self._ended: defaultdict[str, deque[Any]] = defaultdict(lambda: deque(maxlen=_KEPT_RUNS))
        self._last_good_at = {}
        for task in self._rows(
            """SELECT task_id, watch_key, status, ended_at, coalesce(started_at, created_at) AS began_at,
                   substr(error, 1, 200) AS error
               FROM task_runs WHERE watch_key IS NOT NULL AND ended_at IS NOT NULL ORDER BY ended_at"""
        ):
            self._ended[task.watch_key].append(task)
            if task.status == "succeeded":
                self._last_good_at[task.watch_key] = task.ended_at

    def carry_over(self) -> None:
        watches = {watch.watch_key: watch for watch in self._rows("SELECT * FROM watches ORDER BY watch_key")}
        of_jobs = {}
        for job in self._rows("SELECT * FROM cron_jobs ORDER BY name"):
            of_jobs[job.job_id] = self._add(self._of_job(job, watches.get(f"cron {job.job_id}")))
        twins = defaultdict(list)  # Work that ran before there was an owner has a watch under each name.
        for key, watch in watches.items():
            if not key.startswith("cron "):
                twins[watch.requested_by, _series(watch)].append(watch)
        of_keys: dict[str, str] = {}
        for same in twins.values():
            newest = max(same, key=lambda watch: watch.last_run_at or 0)
            of_keys |= dict.fromkeys((watch.watch_key for watch in same), self._add(self._of_watch(newest)))
        # A task that has ended passes its check on, if it was lost and its reporter comes back.
        for task in self._rows(
            """SELECT task_id, watch_key, source_id, runtime = 'cron' AND created_by = 'service' AS is_of_job
               FROM task_runs WHERE status IN ('queued', 'running', 'lost')"""
        ):
            if check_id := of_jobs.get(task.source_id) if task.is_of_job else of_keys.get(task.watch_key):
                link = sa.text("UPDATE task_runs SET check_id = :check_id WHERE task_id = :id")
                self._database.execute(link, {"check_id": check_id, "id": task.task_id})
        # A command that is running on this machine will write its own end, and knows nothing of this count.
        op.execute(
            f"""UPDATE checks SET open_runs = (
                    SELECT count(*) FROM task_runs WHERE {_ACTIVE} AND task_runs.check_id = checks.check_id
                    AND (pid IS NULL OR created_by NOT IN ('service', 'operator')))"""
        )

    def _rows(self, sql: str, **params: Any) -> list[Any]:
        return list(self._database.execute(sa.text(sql), params))

    def _of_job(self, job: Any, watch: Any) -> dict[str, Any]:
        ended = self._rows(
            f"SELECT * FROM cron_runs WHERE job_id = :id AND ended_at IS NOT NULL ORDER BY id DESC LIMIT {_KEPT_RUNS}",
            id=job.job_id,
        )
        runs = [
            [run.task_id or "", run.status, run.ended_at, max(0, run.ended_at - run.created_at), _line(run.error)]
            for run in reversed(ended)
        ]
        good = self._rows(
            "SELECT max(ended_at) FROM cron_runs WHERE job_id = :id AND status = 'succeeded'", id=job.job_id
        )
        payload = json.loads(job.payload)
        failures = self._failures(watch, _line(ended[0].error) if ended else "")
        if "down_since" in failures and job.next_run_at is None:  # It will not run again, so nobody is chased.
            failures["acknowledged_by"] = "the upgrade" if job.enabled else "disabling its cron job"
        return {
            "name": job.name,
            "job_id": job.job_id,
            "requested_by": job.requested_by,
            "named_job": payload["value"] if payload["kind"] == "job" else None,
            **self._chat_of(job),
            "created_by": "service",
            "created_at": job.created_at,
            "tz": json.loads(job.schedule).get("tz") or "UTC",
            "runs": json.dumps(runs),
            "last_run_at": ended[0].ended_at if ended else None,
            "last_good_at": good[0][0],
            **failures,
        }

    def _chat_of(self, job: Any) -> dict[str, Any]:
        """Give the origin and session of the place where a job's failures go."""
        channel, to, account, thread = (getattr(job, name) for name in _ORIGIN)
        if job.failure_to:
            place, _, account = job.failure_to.partition("@")
            channel, _, to = place.partition(":")
            to, thread = [*re.split(":(?:thread|topic):", to or "console"), None][:2]
        session = f"direct:{job.requested_by}"
        if channel and to and channel != "console":
            kind, _, chat_id = to.rpartition(":")
            if kind == "channel" or to.startswith("-"):
                word = "topic" if channel == "telegram" else "thread"
                session = f"{channel}:{kind or 'group'}:{chat_id}" + (f":{word}:{thread}" if thread else "")
            else:
                known = self._rows("SELECT person FROM known_ids WHERE chat = :chat", chat=f"{channel}:{to}")
                session = f"direct:{known[0].person}" if known else f"{channel}:direct:{chat_id}"
        origin = dict(zip(_ORIGIN, (channel, to, account or None, thread), strict=True))
        return {**origin, "requester_session_key": f"agent:main:{session}"}

    def _of_watch(self, watch: Any) -> dict[str, Any]:
        ended = self._ended[watch.watch_key]
        runs = [
            [run.task_id, run.status, run.ended_at, max(0, run.ended_at - run.began_at), _line(run.error)]
            for run in ended
        ]
        values = {
            "name": watch.title,
            "runs": json.dumps(runs),
            "series": _series(watch),
            "is_automatic": True,
            "is_spooled": True,
            **{
                name: getattr(watch, name)
                for name in ("requested_by", "requester_session_key", "last_run_at", *_ORIGIN)
            },
            "created_by": watch.watch_key.partition(" ")[0],
            **self._failures(watch, _line(ended[-1].error) if ended else ""),
        }
        values["last_good_at"] = self._last_good_at.get(watch.watch_key)
        if not (values["last_good_at"] or "down_since" in values):  # Its runs have been pruned.
            values["last_good_at"] = watch.last_run_at
        if every := watch.expect_ms:
            slack = min(every // 10, 60_000)
            expected_at = (watch.last_run_at or self._now) + every
            values |= {"every": every, "grace": slack, "max_run": every + slack, "expected_at": expected_at}
            if watch.overdue:
                values |= {"missed": "It has stopped running.", **self._down()}
        if "down_since" in values and (watch.last_run_at or self._now) + (every or 0) + _RETIRED_AFTER < self._now:
            values["acknowledged_by"] = "the upgrade"  # Watches were never removed, so nobody is chased about old work.
        return values

    def _failures(self, watch: Any, reason: str) -> dict[str, Any]:
        if watch is None:
            return {}
        reason = reason or "The reason was not kept."
        counts = {
            host.host: [host.runs, host.last_run_at, host.failures, bool(host.ephemeral)]
            for host in self._hosts[watch.watch_key]
        }
        if watch.failures:
            counts[""] = [1, 0, watch.failures, False]
        hosts = json.dumps({name: [*host, reason if host[2] else ""] for name, host in counts.items()})
        return {"hosts": hosts, **(self._down() if any(host[2] for host in counts.values()) else {})}

    def _down(self) -> dict[str, Any]:
        return {"alerted": '[""]', **dict.fromkeys(("down_since", "first_told_at", "last_told_at"), self._now)}

    def _add(self, values: dict[str, Any]) -> str:
        name, copies = values["name"], 1
        while (key := (values["requested_by"], _slug(name))) in self._taken:
            copies += 1
            name = f"{values['name'][:190]} ({copies})"
        self._taken.add(key)
        while (check_id := "y" + "".join(secrets.choice("bcdfghjkmnpqrstvwxz23456789") for _ in range(5))) in self._ids:
            pass
        self._ids.add(check_id)
        defaults = {"created_at": self._now, "command": "", "tz": "UTC", "runs": "[]", "hosts": "{}", "grace": 0}
        defaults |= {"after_failures": 1, "remind_every": _DAY, "wake_at": self._now}
        own = {"check_id": check_id, "uuid": str(uuid.uuid4()), "name": name, "slug": key[1]}
        self._database.execute(self._checks.insert(), defaults | values | own)
        return check_id


def _series(watch: Any) -> str:
    """Take the person out of `CREATOR PERSON LABEL`. A name may have spaces, and the stand-in owner's has none."""
    creator, _, rest = watch.watch_key.partition(" ")
    own = f"{watch.requested_by} "
    return f"{creator} {rest.removeprefix(own) if rest.startswith(own) else rest.partition(' ')[2]}"


def _slug(name: str) -> str:
    return "-".join(re.sub(r"[()\[\],:]|(?<!\S)[-&/](?!\S)", " ", name.casefold()).split() or name.split())


def _line(error: str | None) -> str:
    return (error or "").partition("\n")[0][:200]
