"""What `run` and `follow` share: the options that place a task, its request, and the line that announces it."""

from __future__ import annotations

import os
import shlex
import socket
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import get_args

from taskbell_client.arguments import Notify
from taskbell_client.cli.common import Parser
from taskbell_client.cli.streams import warn
from taskbell_client.runner.spooled_run import LEASE_SECONDS, SpooledRun
from taskbell_client.runner.titles import default_title
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip
from taskbell_client.transport import Json, ReportError

_LONGEST_LINE = 30_000


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--to", metavar="ADDRESS", help="Where to send the result. By default, your DM.")
    add("--channel", metavar="PLATFORM", help="The platform, if --to leaves it out.")
    add("--for", dest="person", metavar="PERSON", help="The requester. By default, the owner.")
    add("--session", metavar="KEY", help="The session whose board shows it.")
    add("--label", metavar="TEXT", help="The title.")
    add("--notify", choices=get_args(Notify), help="When to notify. By default, at the end.")


def request_for(command: Sequence[str], options: Namespace, key: str, scrub: Scrubber) -> Json:
    line, label = shlex.join(command), options.label
    return {
        "task": clip(scrub(line), _LONGEST_LINE),
        "label": clip(scrub(label or default_title(command)), 200),
        # Without a label, two crontab lines could share a title, and one's success would hide the other's failure.
        "sourceId": None if label else _sha256(os.fsencode(line))[:12],
        "runId": key,
        **_place(options.channel, options.to),
        "requestedBy": options.person,
        "requesterSessionKey": options.session,
        "notifyPolicy": options.notify or "done_only",
        "leaseSeconds": LEASE_SECONDS,
        "host": socket.gethostname() or None,
    }


def announce(spooled: SpooledRun, task: Json) -> None:
    """Say at a terminal where the result will go, and say anywhere what would keep it from getting there."""
    if spooled.run.service and not os.isatty(2):
        return
    outlook: Json = {}
    with suppress(ReportError):
        outlook = spooled.transport.report(task["taskId"], "outlook", {})
    if os.isatty(2):
        destination = outlook.get("destination") or task["requesterSessionKey"]
        told = "silent" if task["notifyPolicy"] == "silent" else f"the result goes to {destination}"
        only_failures = task["notifyPolicy"] == "silent" and any(
            map(spooled.run.request.get, ("check", "onlyFailures"))
        )
        warn(f"task {task['taskId']}, {f'failures go to {destination}' if only_failures else told}")
    if outlook.get("obstacle"):
        warn(outlook["obstacle"])


def _place(channel: str | None, to: str | None) -> Json:
    """Turn `--channel` and `--to` into a request's fields. `--channel` alone leaves the rest of the origin open."""
    if channel is None:
        return {"to": to}
    place, _, account = (to or "").partition("@")
    return {"requesterOrigin": {"channel": channel, "to": place or None, "accountId": account or None}}


def _sha256(data: bytes) -> str:
    """Hash with Python's own module where there is one, since `hashlib` loads all of OpenSSL."""
    try:
        module = import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256")
    except ImportError:
        module = import_module("hashlib")
    return str(module.sha256(data).hexdigest())
