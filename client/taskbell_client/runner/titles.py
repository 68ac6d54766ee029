"""A command's default title: its program with the script or subcommand. Other arguments may be private."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from taskbell_client.lazy_pattern import lazy_pattern

_WRAPPERS = {"env", "nice", "nohup", "sudo", "time"}
_INTERPRETER = lazy_pattern(r"(ba|da|z|k|fi)?sh|python[0-9.]*|node|perl|ruby|php|Rscript")
_SCRIPT = lazy_pattern(r"[^\s=-][^\s=]*\.(sh|bash|py|[cm]?js|ts|rb|pl|php|R|jar|ya?ml)")
_SUBCOMMAND = lazy_pattern(r"[a-z][a-z0-9_:-]{0,23}")
# Their first argument is data.
_NO_SUBCOMMANDS = {"echo", "printf", "cat", "grep", "sshpass", "mysql", "psql"}


def default_title(command: Sequence[str]) -> str:
    words = list(command)
    if len(words) == 1 and words[0].split() and not os.path.lexists(words[0]):
        words = words[0].split()  # A whole line as one word, by mistake or as a process may rename itself.
    while len(words) > 1 and (words[0] in _WRAPPERS or "=" in words[0]) and not words[1].startswith("-"):
        del words[0]
    program, arguments = PurePath(words[0].partition("=")[0]).name or "command", words[1:]
    if _INTERPRETER.fullmatch(program):
        return " ".join([program, *_script(arguments)])
    if not arguments or program in _NO_SUBCOMMANDS or _SCRIPT.fullmatch(program):
        return program
    if _SCRIPT.fullmatch(arguments[0]):
        return f"{program} {PurePath(arguments[0]).name}"
    if arguments[0] == "run" and program in ("npm", "pnpm", "yarn", "uv", "poetry") and arguments[1:]:
        return default_title([program, arguments[1]]).replace(program, f"{program} run", 1)
    return f"{program} {arguments[0]}" if _SUBCOMMAND.fullmatch(arguments[0]) else program


def _script(arguments: Sequence[str]) -> list[str]:
    for position, argument in enumerate(arguments):
        if argument == "-m":
            return list(arguments[position : position + 2])
        if re.fullmatch(r"-[a-zA-Z]*c|-[epr]|--eval", argument) and not _SCRIPT.fullmatch(
            "".join(arguments[position + 1 : position + 2])
        ):
            return []  # What follows is program text.
        if not argument.startswith("-"):
            return [] if re.search(r"\s", argument) else [PurePath(argument).name]
    return []
