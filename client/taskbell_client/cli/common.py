"""What the commands share: their parser, the service that they report to, and ways to print."""

from __future__ import annotations

import argparse
import json
from functools import partial
from typing import NoReturn

from taskbell_client.cli.examples import EXAMPLES, examples_text
from taskbell_client.durations import parse_duration
from taskbell_client.http_transport import HttpTransport, LocalTransport
from taskbell_client.location import NOWHERE, service_in_environment
from taskbell_client.run import Endpoint
from taskbell_client.runner.connector import Connector


class UsageError(Exception):
    """The command line or the environment is wrong. The exit code is 2."""


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        layout = partial(argparse.HelpFormatter, max_help_position=26, width=78)
        super().__init__(f"taskbell {command}", usage, description, formatter_class=layout, allow_abbrev=False)

    def format_help(self) -> str:
        command = self.prog.partition(" ")[2]
        return f"{super().format_help()}\n{examples_text(command, EXAMPLES.get(command, ()))}"

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ').rstrip('.')}. See: {self.prog} --help")

    def add_json_option(self) -> None:
        self.add_argument("--json", action="store_true", help="Print JSON.")


def duration(text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def service_for(connector: Connector) -> Endpoint | None:
    """The service that the environment names, or None for this machine's own ledger."""
    service = service_in_environment()
    if service:
        try:
            HttpTransport(service.url, service.token)
        except ValueError as error:
            raise UsageError(str(error)) from None
    elif not (connector.fallback or LocalTransport.is_set_up_in(connector.folder)):
        raise UsageError(NOWHERE)
    return service


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
