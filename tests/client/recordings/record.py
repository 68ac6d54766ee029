"""Record what real tools print, through a pipe and at a terminal: `python record.py [NAME...]`.

Each case is a shell script in `cases.sh`. It runs in an empty folder, with its tools on the PATH and `$SITE` set to a
slow web server on loopback. Paths and hosts are made neutral before the output is saved.
"""

import fcntl
import http.server
import os
import pty
import re
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent


class SlowSite(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(30 * 40_000))
        self.end_headers()
        for _ in range(30):
            self.wfile.write(bytes(40_000))
            time.sleep(0.12)

    def log_message(self, *_):
        pass


def record(script, at_terminal, site):
    reader, writer = pty.openpty() if at_terminal else os.pipe()
    if at_terminal:
        fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "shop")
        folder.mkdir()
        environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "LANG": "C.UTF-8", "TERM": "xterm"}
        child = subprocess.Popen(
            [*(["setsid", "--ctty", "--wait"] if at_terminal else []), "bash", "-c", script],
            cwd=folder,
            env=environment | {"SITE": site, "PYTHONUNBUFFERED": "1"},
            stdin=writer if at_terminal else subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
        )
        os.close(writer)
        printed = b""
        with suppress(OSError):  # A terminal says EIO where a pipe says end of file.
            while data := os.read(reader, 65536):
                printed += data
        os.close(reader)
    places = {sys.prefix: "/opt/venv", sys.base_prefix: "/opt/python", scratch: "/home/ana", Path.home(): "/home/ana"}
    for real, neutral in places.items():
        printed = printed.replace(str(real).encode(), neutral.encode())
    printed = re.sub(rb"https?://(?!127)[\w.-]+", b"https://example.com", printed)
    return child.wait(), printed.replace(tempfile.gettempdir().encode() + b"/", b"/scratch/")


def main(wanted):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), SlowSite)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    parts = re.split(r"^### (\S+)\n", (HERE / "cases.sh").read_text(), flags=re.MULTILINE)
    for name, script in zip(parts[1::2], parts[2::2], strict=True):
        for way in ("pipe", "terminal") if name in wanted or not wanted else ():
            code, printed = record(script, way == "terminal", f"http://127.0.0.1:{server.server_port}")
            (HERE / f"{name}.{way}.out").write_bytes(printed)
            print(f"{name}.{way}: exit {code}, {len(printed)} bytes", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
