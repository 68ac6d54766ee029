"""Pick the command, and turn its errors into a sentence and an exit code."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from taskbell_client.cli import COMMANDS
from taskbell_client.cli.common import UsageError
from taskbell_client.cli.examples import EXAMPLES, examples_text
from taskbell_client.cli.streams import describe, warn, write_utf8
from taskbell_client.location import state_folder
from taskbell_client.runner.connector import Connector
from taskbell_client.transport import Refused, ReportError


def main(words: Sequence[str] | None = None, fallback: str | None = None) -> NoReturn:
    """Run one command, and exit. `fallback` is as `Connector` takes it."""
    write_utf8()
    try:
        code = _call(list(sys.argv[1:] if words is None else words) or ["flush"], fallback)
        if sys.stdout:
            sys.stdout.flush()
    except (UsageError, ReportError) as error:
        warn(str(error))
        code = 2 if isinstance(error, UsageError) or (isinstance(error, Refused) and error.status == 400) else 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except OSError as error:
        warn(describe(error))
        code = 1
    with suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(code)  # Everything is closed, and unloading the modules would add a tenth to a short command.


def _call(words: list[str], fallback: str | None) -> int:
    name = words[0]
    if name in ("-h", "--help"):
        listed = "\n".join(f"  {command:<10}{summary}" for command, summary in COMMANDS.items())
        print(f"usage: taskbell COMMAND ...\n\n{listed}\n\nTASKBELL_URL and TASKBELL_TOKEN name the service.")
        print("\n" + examples_text("run", EXAMPLES["run"]), end="")
        return 0
    if name == "--keep-trying":
        name, words = "flush", ["flush", *words]
    if name not in COMMANDS:
        raise UsageError(f"There is no command {name!r} here. There are: {', '.join(COMMANDS)}.")
    module = import_module(f"{__package__}.{name}")
    gc.freeze()
    gc.enable()
    code: int = module.main(words[1:], Connector(state_folder(), fallback))
    return code
