"""The `taskbell` program. The commands that wrap other work are the client's, and start without the rest."""

import gc
import os
import sys

from bot.supervisor import FALLBACK
from taskbell_client.cli import COMMANDS, streams


def main() -> None:
    # Modules are never garbage, yet searching them for some, as they load and at exit, is an eighth of a short command.
    gc.disable()
    streams.write_utf8()
    command, is_remote = "".join(sys.argv[1:2]), bool(os.environ.get("TASKBELL_URL", "").strip())
    if command in COMMANDS and (command != "tasks" or is_remote):
        from taskbell_client.cli import main as client

        client.main(fallback=FALLBACK)
    if command == "tasks":
        from bot.cli.output import errors_as_sentences
        from bot.cli.task_list import TaskList

        if wanted := TaskList.of_plain_call(sys.argv[2:]):
            gc.freeze()
            gc.enable()
            with errors_as_sentences():
                return wanted.print()
    from bot.cli import app

    return app.main()
