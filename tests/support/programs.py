"""Python programs that use the client, run as a user would run them."""

import subprocess
import sys
import textwrap

PRELUDE = "import asyncio, os, sys, threading, time\nimport taskbell_client as tb\n"


async def start(home, source, env=None):
    """`input()` holds a program until the test writes a line to it."""
    script = home.path / f"program{len(list(home.path.glob('program*.py')))}.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    return await home.spawn("-u", "-W", "error", script, program=sys.executable, env=env, stdin=subprocess.PIPE)


async def said(program):
    return (await program.stdout.readline()).decode().strip()


def elsewhere(home, url, token):
    """The environment of another machine, which shares no state folder with the service."""
    return {"TASKBELL_URL": url, "TASKBELL_TOKEN": token, "TASKBELL_STATE_DIR": str(home.path / "elsewhere")}
