"""The `taskbell` program. The commands that wrap other work are the client's, and start without the rest."""

import gc
import os
import sys

_FROM_THE_CLIENT = ("run", "follow", "progress", "flush")


def main() -> None:
    # Modules are never garbage, yet searching them for some, as they load and at exit, is an eighth of a short command.
    gc.disable()
    command, is_remote = "".join(sys.argv[1:2]), bool(os.environ.get("TASKBELL_URL", "").strip())
    if command in _FROM_THE_CLIENT or (command == "tasks" and is_remote):
        from bot.supervisor import FALLBACK
        from taskbell_client.cli import main as client

        client.main(fallback=FALLBACK)
    from bot.cli import app

    app.main()
