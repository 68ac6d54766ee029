"""The runner's parts, in this process."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from taskbell_client import flushing
from taskbell_client.http_transport import HttpTransport
from taskbell_client.run import Endpoint, Run, now
from taskbell_client.runner import endings, kill_causes, processes
from taskbell_client.runner.alerts import Alerts
from taskbell_client.runner.kill_causes import MemoryKills
from taskbell_client.scrubbing import Scrubber
from taskbell_client.spool import Spool
from taskbell_client.transport import NoAnswer


def alert_for(pattern, *pieces):
    alerts = Alerts(None, pattern, Scrubber(["correct-horse-battery"]))
    for piece in pieces:
        alerts.feed(piece)
        alerts.check()
    alerts.finish()
    return alerts.due.get("match", {})


@pytest.mark.parametrize(
    ("pattern", "pieces", "shown"),
    [
        ("loss=nan", [b"ok\nlo", b"ss=nan\nlater\n"], "loss=nan"),
        ("^ERROR x$", [b"\x1b[31mERROR\x1b[0m x\r\n"], "ERROR x"),
        ("nan", [b"\r1 ok\r2 nan\r3 ok"], "2 nan"),
        ("key", [b"key correct-horse-battery\n"], "key [secret]"),
        ("key", [b"key correct-horse-ba"], "key "),
        (r"a\sb", [b"a\nb\n"], None),
    ],
)
def test_a_pattern_is_searched_for_line_by_line(pattern, pieces, shown):
    assert alert_for(pattern, *pieces).get("output") == shown


def test_a_match_inside_a_very_long_line_is_shown():
    shown = alert_for("loss=nan", b"x " * 300_000 + b"loss=nan" + b" y" * 300_000 + b"\n")["output"]
    assert ("loss=nan" in shown, len(shown) < 600) == (True, True)


def test_a_pattern_that_never_finishes_is_given_up_and_that_is_the_alert():
    assert "too slow" in alert_for("(a+)+$", b"a" * 80 + b"!\n")["text"]


@pytest.mark.parametrize(
    ("groups", "counter", "code", "cause"),
    [
        ("0::/job", "sys/fs/cgroup/job/memory.events", -9, "Out of memory: the kernel killed it. Killed by signal"),
        ("4:memory:/job", "sys/fs/cgroup/memory/memory.oom_control", 137, "Out of memory: the kernel killed it. Exit"),
        ("0::/", "sys/fs/cgroup/memory.events", 2, "Exit code 2. While it ran, the kernel killed a process"),
        ("0::/", "proc/vmstat", -9, "Killed by signal SIGKILL. While it ran, the kernel killed a process"),
    ],
)
def test_an_out_of_memory_kill_is_named_only_if_one_happened(tmp_path, groups, counter, code, cause):
    for name, text in (("proc/self/cgroup", groups), (counter, "oom_kill_disable 0\noom_kill 3\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    kills = MemoryKills(tmp_path)
    assert "memory" not in endings.exited(code, kills, False).cause
    (tmp_path / counter).write_text("oom_kill_disable 0\noom_kill 4\n")
    assert endings.exited(code, kills, False).cause.startswith(cause)
    assert endings.exited(0, kills, False).cause == ""


@pytest.mark.parametrize(
    ("seconds_left", "squeue_says", "job"),
    [
        (0, "", "7"),
        (3600, "TIMEOUT", None),
        (-3600, "RUNNING None 5:00", None),
        (None, "COMPLETING TimeLimit 0:00", "7"),
    ],
)
def test_slurms_time_limit(monkeypatch, tmp_path, seconds_left, squeue_says, job):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho {squeue_says}")
    (tmp_path / "squeue").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_END_TIME", "" if seconds_left is None else str(int(time.time()) + seconds_left))
    assert kill_causes.slurm_job_at_its_limit() == job


@pytest.mark.skipif(sys.platform != "linux", reason="compares with /proc")
def test_ps_gives_the_same_processes_as_proc(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        from_proc = processes.find(child.pid)
        age = from_proc.age
        monkeypatch.setattr(processes, "HAS_PROC", False)
        from_ps = processes.table()[child.pid]
        assert (from_ps[:2], abs(from_ps.age - age) < 30) == (from_proc[:2], True)
        assert from_ps.identity in [each.identity for each in processes.descendants([os.getpid()], processes.table())]
    assert processes.find(child.pid) is None


def test_what_macos_keeps_of_a_process_is_split():
    data = (3).to_bytes(4, sys.byteorder) + b"/bin/sh\0\0\0sh\0\0A=1\0B=2\0\0\0ptr_munge=\0"
    assert processes.split_procargs(data) == ([b"sh", b"", b"A=1"], [b"B=2"])
    assert processes.split_procargs(b"") == ([], [])


@pytest.mark.parametrize(
    ("answer", "is_whole"),
    [
        (b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n{"tas\r\n9;x\r\nkId":"a"}\r\n0\r\n\r\n', True),
        (b'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\n{"taskId":"a"}', True),
        (b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"taskId":"a"}', False),
        (b"HTTP/1.1 302 Found\r\nLocation: /login\r\n\r\n", False),
        (b"SSH-2.0-OpenSSH\r\n", False),
        (b"", False),
    ],
)
def test_only_a_whole_http_answer_counts(answer, is_whole):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        transport = HttpTransport(f"http://127.0.0.1:{server.getsockname()[1]}", "token")
        if is_whole:
            assert transport.get("/v1/tasks/a") == {"taskId": "a"}
        else:
            with pytest.raises(NoAnswer):
                transport.get("/v1/tasks/a")


async def test_spooled_results_go_in_a_batch_and_one_that_is_refused_goes_alone(served, tmp_path):
    spool, routes = Spool(tmp_path / "spool"), []
    for number in range(30):
        request = {"task": f"item {number}", "notifyPolicy": "silent", "requestedBy": "nobody" if number == 3 else None}
        run = Run(request, Endpoint(served.url, served.token), ended_at=now() - 1000)
        run.began_at, run.result = run.ended_at - 5000, {"status": "failed", "error": "No."}
        spool.reserve(run).release()

    class Counting(HttpTransport):
        def _send(self, method, route, *rest):
            routes.append(route)
            return super()._send(method, route, *rest)

    flushed = await asyncio.to_thread(flushing.flush, spool, lambda service: Counting(*service))
    assert (flushed.sent, routes[0], len(routes), list(spool.folder.iterdir())) == (30, "/v1/batch", 5, [])
    tasks = await served.tasks()
    assert [(task["error"], round((task["endedAt"] - task["startedAt"]) / 5000)) for task in tasks] == [("No.", 1)] * 30


def test_the_command_line_starts_without_the_slow_modules():
    script = "import sys; from taskbell_client.cli import main, run; print(*sys.modules)"
    client = {"PYTHONPATH": str(Path(__file__).parents[2] / "client")}
    loaded = subprocess.run(
        [sys.executable, "-S", "-c", script], env=client, capture_output=True, check=True, text=True
    )
    assert {"shutil", "hashlib", "http.client", "logging", "dataclasses"}.isdisjoint(loaded.stdout.split())
