"""Start one of our own modules as a process that does not depend on this one."""

import json
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

from bot.processes import caller_environment
from bot.state_folder import StateFolder


def start(
    module: str, folder: StateFolder, handed_over: object, variables: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """`handed_over` reaches it as JSON on its standard input."""
    inherited = {
        name: value
        for name, value in caller_environment().items()
        if name not in ("TASKBELL_TASK_ID", "TASKBELL_ATTEMPT")
    }
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={**inherited, **variables, "TASKBELL_STATE_DIR": str(folder.path)},
        start_new_session=True,
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError), process.stdin as pipe:
        pipe.write(json.dumps(handed_over).encode())
    return process
