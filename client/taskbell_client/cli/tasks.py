"""`taskbell tasks` over HTTP, for the tasks that a token can see."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from urllib.parse import urlencode

from taskbell_client.cli import task_text
from taskbell_client.cli.common import Parser, UsageError, duration, print_json, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.cli.tables import print_table
from taskbell_client.durations import SECOND
from taskbell_client.file_names import LOG
from taskbell_client.http_transport import HttpTransport, LocalTransport, task_route
from taskbell_client.reporter import within_rate
from taskbell_client.runner.connector import Connector
from taskbell_client.scrubbing import printable
from taskbell_client.transport import Json, Unreachable

_ACTIONS = {
    "list": "List tasks, newest first.",
    "show": "Show one task, with its timeline.",
    "wait": "Wait for a task's end. Exit 0 if it succeeded, 1 if not, and 124 at the timeout.",
    "cancel": "Cancel a task and its children, and stop their work.",
    "log": "Print a task's log, or an attachment.",
}
_FILTERS = ("runtime", "status", "session", "since")
_LIVE = ("queued", "running")
_TABLE_ROWS = 50
_PAGE = 500
_TIMED_OUT_EXIT = 124


def parser(action: str) -> Parser:
    parser = Parser(f"tasks {action}", _ACTIONS[action])
    if action == "list":
        parser.epilog = f"The other actions: {', '.join(list(_ACTIONS)[1:])}."
        for name in _FILTERS:
            parser.add_argument(f"--{name}")
        parser.add_argument("--limit", type=int, help="At most this many: 50 in the table, all in JSON.")
    else:
        parser.add_argument("lookup", metavar="LOOKUP", help="A task id, its start, a run id or a session key.")
    if action == "wait":
        parser.add_argument("--timeout", metavar="D", type=duration, help="Give up after this long.")
    if action == "log":
        parser.add_argument("--file", metavar="NAME", default=LOG, help="Print this attachment instead.")
    else:
        parser.add_json_option()
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    action, *rest = words if words and not words[0].startswith("-") else ("list", *words)
    if action not in _ACTIONS:
        raise UsageError(f"`tasks {action}` needs the service's machine. Here there are: {', '.join(_ACTIONS)}.")
    options, service = parser(action).parse_args(rest), service_for(connector)
    transport = HttpTransport(*service) if service else LocalTransport(connector.folder)
    return {"list": _list, "show": _show, "wait": _wait, "cancel": _cancel, "log": _log}[action](transport, options)


def _list(transport: HttpTransport, options: Namespace) -> int:
    if options.limit is not None and options.limit < 1:
        raise UsageError("--limit is 1 or more.")
    limit = options.limit or (None if options.json else _TABLE_ROWS)
    filters = {name: value for name in _FILTERS if (value := getattr(options, name)) is not None}
    found = _pages(transport, filters | {"limit": min(_PAGE, limit + 1 if limit else _PAGE)})
    tasks = list(islice(found, limit))
    if options.json:
        print_json({"runtime": options.runtime, "status": options.status, "tasks": tasks, "count": len(tasks)})
        return 0
    if tasks:
        print_table(task_text.COLUMNS, [task_text.row(task, _now()) for task in tasks], task_text.LEAST_USEFUL_FIRST)
    if not tasks:
        print("No tasks match." if filters else "No tasks.")
    elif next(found, None):
        print("There are more. Use --limit, a filter, or --json.")
    return 0


def _pages(transport: HttpTransport, query: Json) -> Iterator[Json]:
    while True:
        page = within_rate(partial(transport.get, f"/v1/tasks?{urlencode(query, errors='replace')}"))
        yield from page["tasks"]
        if not page.get("nextCursor"):
            return
        query = query | {"cursor": page["nextCursor"]}


def _show(transport: HttpTransport, options: Namespace) -> int:
    task = transport.get(task_route(options.lookup))
    if options.json:
        print_json(task)
        return 0
    print(task_text.page(task, task_text.headline(task, _now())))
    return 0


def _wait(transport: HttpTransport, options: Namespace) -> int:
    give_up_at = time.monotonic() + (float("inf") if options.timeout is None else options.timeout / SECOND)
    lookup, task, was_reachable = options.lookup, None, True
    while True:
        try:
            task, was_reachable = transport.get(task_route(lookup)), True
        except Unreachable as error:
            if was_reachable:
                warn(f"{error} Still waiting.")
            was_reachable = False
        else:
            # By its id from now on, since a run id may come to mean a newer task.
            lookup = task.get("continuedAs") or task["taskId"]
            if lookup != task["taskId"]:
                continue
        has_ended = task is not None and task["status"] not in _LIVE and lookup == task["taskId"]
        if has_ended or time.monotonic() >= give_up_at:
            break
        time.sleep(max(0, min(1, give_up_at - time.monotonic())))
    if task and options.json:
        print_json(task)
    elif task:
        print(printable(f"{task['taskId']} {task['status'].replace('_', ' ')}: {task_text.summary(task)}"))
    return int(task["status"] != "succeeded") if task and has_ended else _TIMED_OUT_EXIT


def _cancel(transport: HttpTransport, options: Namespace) -> int:
    task = transport.report(options.lookup, "cancel", {})
    if task["status"] != "cancelled":
        warn(f"Task {task['taskId']} has already ended: {task['status'].replace('_', ' ')}.")
        return 1
    if options.json:
        print_json(task)
    else:
        print(printable(f"Cancelled {task['taskId']} ({task_text.title(task)})."))
    return 0


def _log(transport: HttpTransport, options: Namespace) -> int:
    transport.download(task_route(options.lookup, "files", options.file), sys.stdout.buffer.write)
    return 0


def _now() -> int:
    return round(time.time() * SECOND)
