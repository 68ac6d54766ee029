"""`taskbell ask`."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Sequence
from contextlib import closing
from typing import NoReturn

from taskbell_client.cli import COMMANDS, speaking
from taskbell_client.cli.common import Parser, UsageError, duration, print_json, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.durations import SECOND
from taskbell_client.questions import Question, question_body
from taskbell_client.runner.connector import Connector
from taskbell_client.speaking import Place
from taskbell_client.transport import Json, Refused, ReportError

_EXIT_CODES = {"approved": 0, "answered": 0, "declined": 1}
_NO_ANSWER = 124
_NOT_ASKED = 125
_BAD_REQUEST = (400, 413)
_COLOURS = re.compile(r"\x1b\[[0-9;:]*[mK]")  # As in the output of `git diff --color` or `terraform plan`.


class _Stopped(BaseException):
    """A signal asks this process to end."""


def parser() -> Parser:
    exits = "It exits 0 for yes, a choice or a text, 1 for no, 124 with no answer, and 125 if it cannot ask."
    parser = Parser("ask", f"{COMMANDS['ask']} {exits}")
    add, kinds = parser.add_argument, parser.add_mutually_exclusive_group()
    kinds.add_argument("--choices", metavar="A,B", type=_names, help="Ask for one of these.")
    kinds.add_argument("--text", dest="free_text", action="store_true", help="Ask for a text.")
    add("--to", metavar="ADDRESS", help="Where to ask. By default, the run's chat, or else your DM.")
    add("--approvers", metavar="NAMES", type=_names, help="Who may answer. By default, the requester and operators.")
    add("--timeout", metavar="D", type=duration, help="Give up after this long, such as 30m. By default, a day.")
    add("--detail", metavar="TEXT", default="", help="Show this under it in monospace, or - for standard input.")
    parser.add_json_option()
    add("question", metavar="TEXT", help="The question, in quotes, or - for standard input.")
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    try:
        return _main(words, connector)
    except UsageError:
        raise
    except Exception as error:  # It would otherwise exit 1, which is a person's no.
        warn(f"The question failed with {type(error).__name__}: {error}")
        return _NOT_ASKED


def _main(words: Sequence[str], connector: Connector) -> int:
    options = parser().parse_args(words)
    if options.question == options.detail == "-":
        parser().error("Only one of the question and --detail can come from standard input.")
    if options.timeout == 0:
        parser().error("--timeout must be more than 0.")
    try:
        body = question_body(
            _COLOURS.sub("", speaking.text_of(options.question)),
            speaking.scrubber(connector),
            detail=_COLOURS.sub("", speaking.text_of(options.detail)),
            choices=options.choices,
            free_text=options.free_text,
            approvers=options.approvers,
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        state = _ask(connector, body, options.to, options.timeout and options.timeout / SECOND)
    except _Stopped as stopped:
        return 128 + int(stopped.args[0])
    except ReportError as error:
        warn(str(error))
        return 2 if isinstance(error, Refused) and error.status in _BAD_REQUEST else _NOT_ASKED
    if "choiceIndex" in state:  # As it was typed here, even if it was masked in the chat.
        state["answer"] = options.choices[state["choiceIndex"]]
    is_no = state["status"] == "declined" and not (options.choices or options.free_text)
    if options.json:
        print_json(state)
    elif "answer" in state or is_no:
        print(state.get("answer", "no"))
    else:
        warn(f"The question was {state['verdict']}.")
    return _EXIT_CODES.get(state["status"], _NO_ANSWER)


def _ask(connector: Connector, body: Json, to: str | None, timeout: float | None) -> Json:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    place = Place.in_environment(to, connector.spool)
    with closing(connector(service_for(connector))) as transport, Question(transport, body, place, warn) as question:
        if os.isatty(2):
            warn("Waiting for an answer in chat. Ctrl-C withdraws the question.")
        return question.wait(timeout)


def _stop(number: int, _: object) -> NoReturn:
    raise _Stopped(number)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
