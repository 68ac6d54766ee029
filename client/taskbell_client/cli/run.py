"""`taskbell run`."""

from __future__ import annotations

import argparse
import os
import re
import signal
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import takewhile

from taskbell_client.cli import COMMANDS, new_task
from taskbell_client.cli.common import Parser, duration, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.durations import SECOND
from taskbell_client.masking import secret_values
from taskbell_client.run import Run
from taskbell_client.runner import local_settings
from taskbell_client.runner.child import fill_closed_streams
from taskbell_client.runner.connector import Connector
from taskbell_client.runner.processes import caller_environment
from taskbell_client.runner.spooled_run import SpooledRun
from taskbell_client.runner.tracked_command import Job, TrackedCommand
from taskbell_client.scrubbing import Scrubber
from taskbell_client.transport import Refused


def parser() -> Parser:
    parser = Parser("run", COMMANDS["run"], "%(prog)s [OPTIONS] -- [NAME=VALUE]... COMMAND...")
    new_task.add_options(parser)
    add = parser.add_argument
    add("--timeout", metavar="D", type=duration, help="Stop it after this long, such as 30m.")
    add("--kill-after", metavar="D", type=duration, help="The time from TERM to KILL. By default, 5s.")
    add("--attach", metavar="GLOB", action="append", default=[], help="Send these files with the result.")
    add("--alert-if-quiet", metavar="D", type=duration, help="Alert once if it prints nothing for this long.")
    add(
        "--alert-on",
        metavar="REGEX",
        type=_pattern,
        action="append",
        help="Alert once if a line of its output matches.",
    )
    add("--check", metavar="NAME", type=_check_name, help="Make it a run of this check, and alert only on trouble.")
    add(
        "--only-failures",
        action="store_true",
        help="For a crontab line: as --check, with the check of its label.",
    )
    add(
        "--expect-every",
        metavar="D",
        type=duration,
        help="Its check is down if no run comes for this long. 0 ends that.",
    )
    # Whatever follows the command's name is its own, with or without the `--`.
    add("command", nargs=argparse.REMAINDER, help="The command and its arguments.")
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    fill_closed_streams()
    options = parser().parse_args(words)
    line = options.command[1:] if options.command[:1] == ["--"] else options.command
    assignments = list(takewhile(_is_assignment, line))
    if not (command := line[len(assignments) :]):
        hint = " For a line of shell, use: sh -c '...'" if any(" " in word for word in line) else ""
        parser().error(f"Give the command to run.{hint}")
    alert_on, *more_patterns = options.alert_on or [None]
    if more_patterns:
        parser().error("Give --alert-on once. For either of two patterns, write 'a|b'.")
    settings, ours = local_settings.read(connector.folder), caller_environment()
    environment = ours | dict(word.split("=", 1) for word in assignments)
    scrub = Scrubber([*settings.secrets, *secret_values(ours), *secret_values(environment if assignments else {})])
    job = Job(
        command,
        environment,
        settings.kill_after if options.kill_after is None else options.kill_after,
        options.timeout,
        options.attach,
        alert_if_quiet=options.alert_if_quiet,
        alert_on=alert_on,
        tells_only_failures=bool(options.check or options.only_failures),
    )
    run = Run({}, service_for(connector))
    run.request = new_task.request_for(line, options, run.key, scrub) | {
        "onlyFailures": options.only_failures,
        "expectEverySeconds": options.expect_every and options.expect_every / SECOND,
        "timeoutSeconds": job.timeout / SECOND if job.timeout else None,
    }
    if options.check:
        run.request |= {"check": scrub(options.check), "label": run.request["label"] if options.label else None}
        if options.only_failures or not options.notify:
            run.request["notifyPolicy"] = "silent"
    if (options.check or options.only_failures) and _is_on_an_ephemeral_host():
        run.request["ephemeralHost"] = True
    with closing(SpooledRun(connector, run, warn)) as spooled:
        try:
            ending = TrackedCommand(job, spooled, scrub).run(partial(new_task.announce, spooled))
        except Refused as refusal:
            raise Refused(refusal.status, f"{refusal} The command was not run.") from None
    if ending.exit_code == 128 + signal.SIGINT and signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        # A shell leaves a loop only if the command really died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return ending.exit_code


def _is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals and name) and "/" not in name and name.split() == [name]


def _check_name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("The name is empty.")
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"It is not a regular expression: {error}.") from None
    if not text:
        raise argparse.ArgumentTypeError("The pattern is empty.")
    return text


def _is_on_an_ephemeral_host() -> bool:
    """CI services set the first variable, and Kubernetes the second."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false") or "KUBERNETES_SERVICE_HOST" in os.environ
