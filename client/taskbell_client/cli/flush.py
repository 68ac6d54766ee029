"""`taskbell flush`."""

from __future__ import annotations

from collections.abc import Sequence

from taskbell_client import flushing
from taskbell_client.cli import COMMANDS
from taskbell_client.cli.common import Parser, print_json, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.location import service_in_environment
from taskbell_client.runner import spool_recovery
from taskbell_client.runner.connector import Connector
from taskbell_client.text import plural


def parser() -> Parser:
    parser = Parser("flush", COMMANDS["flush"])
    parser.add_argument("--keep-trying", action="store_true", help="Go on for up to a day.")
    parser.add_json_option()
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    options = parser().parse_args(words)
    if service_in_environment():
        service_for(connector)
    if options.keep_trying:
        flushing.keep_flushing(connector.spool, lambda: spool_recovery.flush(connector))
        return int(connector.spool.has_unattended())
    flushed = spool_recovery.flush(connector)
    if options.json:
        counts = {"sent": flushed.sent, "waiting": flushed.waiting}
        print_json(counts | {"problems": flushed.problems, "setAside": flushed.set_aside})
    else:
        is_empty = not (flushed.sent or flushed.waiting)
        print("No results are waiting." if is_empty else f"Sent {plural(flushed.sent, 'result')}.", flush=True)
        for problem in dict.fromkeys(flushed.problems):
            warn(problem)
    if flushed.waiting:
        warn(f"{plural(flushed.waiting, 'result')} still waiting in {connector.spool.folder}.")
    return int(flushed.waiting > 0)
