"""Pack the client, with its runner and command line, into one executable zip file."""

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

import taskbell_client

# Python compiles a zip file's modules anew at each start. Unpacked, they are compiled once, and a command that is
# running keeps its own version when the file is replaced.
_MAIN = """\
import gc, os, sys

if sys.version_info < (3, 9):
    sys.exit("taskbell: This needs Python 3.9 or later, and %s is older." % sys.executable)
gc.disable()
state = os.path.expanduser(os.environ.get("TASKBELL_STATE_DIR") or "~/.taskbell")
folder = os.path.abspath(os.path.join(state, "runner", "VERSION"))
if not os.path.isdir(folder) and not state.startswith("~"):
    import shutil, tempfile, zipfile

    unpacked = None
    try:
        os.makedirs(state, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        unpacked = tempfile.mkdtemp(dir=os.path.dirname(folder))
        with zipfile.ZipFile(os.path.dirname(__file__)) as archive:
            archive.extractall(unpacked)
        os.rename(unpacked, folder)
    except OSError:  # Another process came first, or there is no room and it runs from the zip file.
        if unpacked:
            shutil.rmtree(unpacked, ignore_errors=True)
if os.path.isdir(folder) and os.stat(folder).st_uid == os.geteuid():
    sys.path[0], sys.dont_write_bytecode = folder, False

from taskbell_client.cli.main import main

main()
"""


@cache
def build() -> bytes:
    """Build the zip file. The same source always gives the same bytes."""
    package = Path(taskbell_client.__file__).parent
    sources = {str(path.relative_to(package.parent)): path.read_bytes() for path in sorted(package.rglob("*.py"))}
    version = hashlib.sha256(repr(sources).encode()).hexdigest()[:16]
    file = io.BytesIO()
    file.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(file, "w") as archive:
        for name, source in {"__main__.py": _MAIN.replace("VERSION", version).encode(), **sources}.items():
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return file.getvalue()
