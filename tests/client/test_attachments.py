"""A file that is left out is named in the notice, and neither it nor a rate limit costs the result."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.home import finished
from tests.support.programs import elsewhere, start


async def test_the_notice_names_each_file_that_was_left_out(machine, fakes):
    machine.configure(fakes["telegram"])
    await machine.serve()
    source = """
        with tb.task("Train", patience=60) as t:
            with open("model.bin", "wb") as file:
                file.truncate(60_000_000)
            t.attach("model.bin")
            t.attach("missing.png")
            t.attach("late.txt")
            open("late.txt", "w").close()
            t.attach("late.txt")
            t.summary = "accuracy 0.93 " * 500

        with tb.task("Plot", patience=60) as t:
            for number in range(52):
                t.attach(__file__, f"{number}.py")
    """
    await finished(await start(machine, source))
    text = (await fakes["telegram"].wait_for_post("telegram:111", "model.bin was not attached: it is over 50 MiB")).text
    assert ("missing.png was not attached" in text, "late.txt was not" in text) == (True, False)
    assert "51.py was not stored" in (await machine.task_where(task="Plot", status="succeeded"))["terminalSummary"]


async def test_a_token_that_is_over_its_rate_and_its_quota_loses_no_result(machine):
    machine.configure(limits={"token_calls_per_second": 1, "token_storage_mib": 1})
    await machine.serve()
    token = (await machine.cli("tokens", "add", "ci", "--json")).json["token"]
    source = """
        with open("big.bin", "wb") as file:
            file.truncate(30_000_000)
        for number in range(4):
            with tb.task(f"Part {number}", patience=60) as t:
                t.attach("big.bin" if number == 3 else __file__)
    """
    await finished(await start(machine, source, elsewhere(machine, machine.url, token)))
    assert "big.bin was not stored" in (await machine.task_where(task="Part 3", status="succeeded"))["terminalSummary"]
    assert [task["status"] for task in await machine.tasks()] == ["succeeded"] * 4


class Limits(BaseHTTPRequestHandler):
    """Answers 429 to the first try at each call, and 413 to `big.bin` without reading it."""

    def do_POST(self):
        name, calls = self.path.rpartition("/")[2], self.server.calls
        if name == "big.bin":
            return self.answer(413, {"error": "The token's storage is full."})
        body = self.rfile.read(int(self.headers["Content-Length"]))
        calls.setdefault(name, []).append((time.monotonic(), body))
        if len(calls[name]) == 1:
            return self.answer(429, {"error": "Too many calls."})
        return self.answer(200, {"taskId": "t1", "status": "running"})

    do_PUT = do_POST

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def limited():
    with ThreadingHTTPServer(("127.0.0.1", 0), Limits) as server:
        server.calls = {}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


async def test_a_rate_limit_is_waited_out_and_a_refused_file_does_not_cost_the_result(home, limited):
    source = """
        with tb.task("Train", patience=60) as t:
            with open("big.bin", "wb") as file:
                file.truncate(30_000_000)
            t.attach("big.bin")
            t.attach(__file__, "small.py")
    """
    await finished(await start(home, source, elsewhere(home, f"http://127.0.0.1:{limited.server_port}", "tbk_1")))
    (refused_at, _), (taken_at, result) = limited.calls["finish"]
    assert taken_at - refused_at >= 1
    assert json.loads(result)["summary"] == "big.bin was not stored: The token's storage is full."
    assert (len(limited.calls["small.py"]), list(home.path.glob("elsewhere/spool/*"))) == (2, [])


async def test_a_program_does_not_exit_in_the_middle_of_sending_its_result(home, limited):
    source = """
        sys.executable = "frozen"  # As in a container, no background process sends it later.
        with tb.task("Train", patience=0) as t:
            t.attach(__file__, "small.py")
        while not t._is_under_way:
            time.sleep(0.01)
    """
    limited.calls["tasks"] = [(0, b"")]
    await finished(await start(home, source, elsewhere(home, f"http://127.0.0.1:{limited.server_port}", "tbk_1")))
    assert len(limited.calls["finish"]) == 2
