"""Start one of our own modules as a process that does not depend on this one."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from taskbell_client.runner.processes import caller_environment

# It is given its import path, so it needs neither the `site` module's time nor an installed package.
_CALL_MAIN = (
    "import sys; module, paths = sys.argv[1:3]; del sys.argv[1:3]; "
    "sys.path[:] = filter(None, sys.path + paths.split(':')); __import__(module, fromlist=['main']).main()"
)


def command_for(module: str, *, with_libraries: bool = False) -> list[str]:
    """The command that calls the module's `main`. Without `with_libraries`, it can import only this package."""
    paths = [Path(__file__).parents[2], *(filter(None, sys.path) if with_libraries else ())]
    joined = ":".join(str(Path(path).absolute()) for path in paths)
    return [sys.executable, *(() if with_libraries else ("-E",)), "-S", "-c", _CALL_MAIN, module, joined]


def start(
    module: str,
    handed_over: object,
    variables: Mapping[str, str] | None = None,
    *,
    with_libraries: bool = False,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Start a module's `main` in a process of its own. `handed_over` reaches it as JSON on its standard input."""
    inherited = {
        name: value
        for name, value in caller_environment().items()
        if name not in ("TASKBELL_TASK_ID", "TASKBELL_ATTEMPT")
    }
    process = subprocess.Popen(
        command_for(module, with_libraries=with_libraries),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=pass_fds,
        cwd="/",
        env={**inherited, **(variables or {})},
        start_new_session=True,
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError), process.stdin as pipe:
        pipe.write(json.dumps(handed_over).encode())
    return process
