"""`taskbell follow`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

from taskbell_client.cli import COMMANDS, new_task
from taskbell_client.cli.common import Parser, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.durations import SECOND
from taskbell_client.masking import secret_values
from taskbell_client.run import Run
from taskbell_client.runner import local_settings, processes
from taskbell_client.runner.connector import Connector
from taskbell_client.runner.follow import Follower
from taskbell_client.runner.spooled_run import SpooledRun
from taskbell_client.scrubbing import Scrubber


def parser() -> Parser:
    parser = Parser("follow", COMMANDS["follow"], "%(prog)s [OPTIONS] PID")
    new_task.add_options(parser)
    parser.add_argument("pid", metavar="PID", type=int, help="The process, on this machine.")
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    options = parser().parse_args(words)
    process = processes.find(options.pid) if options.pid > 0 and options.pid != os.getpid() else None
    if process is None:
        warn(f"There is no process {options.pid} on this machine. It may have ended already.")
        return 1
    settings, theirs = local_settings.read(connector.folder), processes.environment_of(process.pid)
    scrub = Scrubber([*settings.secrets, *secret_values(os.environ), *secret_values(theirs)])
    run = Run({}, service_for(connector))
    command = processes.arguments_of(process.pid) or [f"process-{process.pid}"]
    run.request = new_task.request_for(command, options, run.key, scrub)
    run.pid, run.began_at = process.pid, run.began_at - round(process.age * SECOND)
    with closing(SpooledRun(connector, run, warn)) as spooled:
        follower = Follower(process, spooled, settings.kill_after)
        spooled.reserve()
        if task := spooled.register():
            new_task.announce(spooled, task)
        return follower.follow()
