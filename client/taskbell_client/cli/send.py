"""`taskbell send`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress

from taskbell_client.cli import COMMANDS, speaking
from taskbell_client.cli.common import Parser, UsageError, print_json, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.messages import Outgoing
from taskbell_client.runner import flusher
from taskbell_client.runner.connector import Connector
from taskbell_client.speaking import Place
from taskbell_client.transport import BadSettings, Json, Unreachable


def parser() -> Parser:
    parser = Parser("send", COMMANDS["send"])
    add = parser.add_argument
    add("--to", metavar="ADDRESS", help="Where to send it. By default, the run's chat, or else your DM.")
    add("--attach", metavar="GLOB", action="append", default=[], help="Send these files too. Quote a pattern.")
    parser.add_json_option()
    add("text", metavar="TEXT", nargs="?", default="", help="The message, in quotes, or - for standard input.")
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    options = parser().parse_args(words)
    service, text = service_for(connector), speaking.scrubber(connector)(speaking.text_of(options.text))
    try:
        message = Outgoing(
            connector.spool, service, text, Place.in_environment(options.to, connector.spool), options.attach
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        with closing(connector(service)) as transport:
            answer = message.send(transport)
    except BadSettings:
        message.discard()
        raise
    except Unreachable as error:
        answer = _leave_for_later(connector, message, error)
    for problem in filter(None, (*message.problems, answer.get("obstacle"))):
        warn(problem)
    if options.json:
        print_json(answer)
    return int(bool(message.problems))


def _leave_for_later(connector: Connector, message: Outgoing, error: Unreachable) -> Json:
    if message.entry:
        message.release()
        with suppress(OSError, RuntimeError):
            flusher.start_if_needed(connector)
        where = "It is kept on disk and tried again in the background; `taskbell flush` tries at once."
    else:
        flusher.start_for(connector, message.run)
        where = "There is no room for it on disk, so a background process holds it and keeps trying."
    warn(f"The message is not in the ledger yet. {error} {where}")
    return {"spooled": True}
