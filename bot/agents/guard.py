"""The parent of an agent's process. When the agent ends, or the service does, it stops all that the agent started.

It is run as `guard LIFELINE GRACE_SECONDS COMMAND...`. The service holds the other end of the lifeline.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

from taskbell_client.runner import process_tree
from taskbell_client.runner.processes import caller_environment

CANNOT_START = 127


def guard(lifeline: int, grace: float, command: list[str]) -> int:
    process_tree.adopt_orphans()
    told_to_stop: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: told_to_stop.append(number))
    try:
        agent = subprocess.Popen(command, env=caller_environment())
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START
    # The protocol's pipes are the agent's alone, so that each side sees the other close them.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    code = None
    while code is None and not told_to_stop and not select.select([lifeline], [], [], 0.1)[0]:
        code = _reap(agent.pid)
    code = code if code is not None else _reap(agent.pid)
    process_tree.TreeStop(grace, ()).wait()
    _reap(agent.pid)
    return 0 if code is None else 128 - code if code < 0 else code


def _reap(agent_pid: int) -> int | None:
    code = None
    with suppress(ChildProcessError):
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(reaped[1]) if reaped[0] == agent_pid else code
    return code


if __name__ == "__main__":
    os._exit(guard(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
