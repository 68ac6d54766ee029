"""The examples that end the help of the client's commands."""

from __future__ import annotations

from collections.abc import Sequence

EXAMPLES = {
    "run": ("--label Backup -- ./backup.sh", "--to slack:channel:C0123 --timeout 2h -- make deploy"),
    "send": ("'The backup is done'", "'Loss so far' --attach 'plots/*.png'", "- < report.txt"),
    "ask": ("'Deploy?' && ./deploy.sh", "'Where to?' --choices staging,prod --timeout 1h", "'Release name?' --text"),
    "hook": ("install claude", "install codex --over 5m --to slack:channel:C0123", "uninstall claude"),
    "follow": ("4242",),
    "progress": ("--percent 40 'Copying the photos'",),
    "flush": ("",),
    "tasks list": ("", "--status failed --since 2h"),
    "tasks show": ("t6q2c2",),
    "tasks wait": ("t6q2c2 --timeout 10m",),
    "tasks cancel": ("t6q2c2",),
    "tasks log": ("t6q2c2", "t6q2c2 --file report.csv"),
}


def examples_text(command: str, arguments: Sequence[str]) -> str:
    lines = [f"  {' '.join(filter(None, ('taskbell', command, each)))}" for each in arguments]
    return "\n".join(["Examples:" if lines[1:] else "Example:", *lines]) + "\n" if lines else ""
