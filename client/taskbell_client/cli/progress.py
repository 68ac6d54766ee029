"""`taskbell progress`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

from taskbell_client.cli import COMMANDS
from taskbell_client.cli.common import Parser, UsageError, print_json, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.masking import secret_values
from taskbell_client.runner.connector import Connector
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip
from taskbell_client.transport import ReportError


def parser() -> Parser:
    parser = Parser("progress", COMMANDS["progress"])
    parser.add_argument("--percent", metavar="N", type=float, help="How far along it is, from 0 to 100.")
    parser.add_json_option()
    parser.add_argument("text", metavar="TEXT", nargs="*", help="What is going on.")
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    end = words.index("--") if "--" in words else len(words)
    options = parser().parse_intermixed_args(words[:end])
    if options.percent is not None and not 0 <= options.percent <= 100:
        parser().error("--percent is from 0 to 100.")
    if not (task_id := os.environ.get("TASKBELL_TASK_ID")):
        raise UsageError("This works inside `taskbell run`, which sets TASKBELL_TASK_ID.")
    text = Scrubber(secret_values(os.environ))(" ".join([*options.text, *words[end + 1 :]]))
    try:
        with closing(connector(service_for(connector))) as transport:
            task = transport.report(task_id, "progress", {"text": clip(text, 2000), "percent": options.percent})
    except (ReportError, UsageError) as error:
        # Not a failure, which under `set -e` would stop the very work that it reports on.
        warn(f"The progress was not recorded. {error}")
        return 0
    if options.json:
        print_json(task)
    return 0
