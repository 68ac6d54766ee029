"""`GET /taskbell.pyz` on a machine with a real Python 3.9 and nothing installed."""

import json
import re
import signal
import time
from subprocess import PIPE

import httpx
import pytest
import yaml

from tests.fakes.waiting import until
from tests.support.home import PEOPLE, Home, finished, is_gone
from tests.support.manual import block
from tests.support.single_file import sh, with_only_python39
from tests.support.terminal import PROMPT, shell_at_a_terminal

ANA, CHANNEL = "telegram:222", "slack:channel:C1"


@pytest.fixture
async def far(home, fakes, tmp_path):
    """It has been set up with the lines that `tokens add` prints."""
    far = Home(tmp_path / "far")
    with_only_python39(far)
    port = home.reserve_port()
    url = f"http://127.0.0.1:{port}"
    home.configure(fakes["telegram"], fakes["slack"], **PEOPLE, http={"port": port, "public_url": url})
    await home.serve()
    added = await home.cli("tokens", "add", "far", "--for", "ana", "--to", CHANNEL)
    token, lines = added.out.strip(), "\n".join(re.findall("(?m)^  (.*)", added.err))
    assert (await sh(far, lines.replace("THE_TOKEN", token))).out == "hello\n"
    far.env |= {"TASKBELL_URL": url, "TASKBELL_TOKEN": token}
    yield far
    await far.close()
    home.check_log()


async def test_it_runs_through_an_outage_and_a_cancel(home, far, fakes):
    chat, taskbell = fakes["telegram"], far.path / "taskbell"
    await chat.wait_for_post(ANA, "hello")
    script = "taskbell progress --percent 5 begun; read line; echo made it with $TASKBELL_TOKEN and password=hunter22"
    survivor = await far.spawn("run", "--", "sh", "-c", script, program=taskbell, stdin=PIPE)
    script = "(setsid sh -c 'echo $$ > pid; exec sleep 600' &); sleep 600"
    doomed = await far.spawn("run", "--label", "Doomed", "--", "sh", "-c", script, program=taskbell)
    await home.task_where(progressSummary="begun", percent=5)
    pid, task_id = await far.pid_in("pid"), (await home.task_where(label="Doomed", status="running"))["taskId"]
    waiter = await far.spawn("tasks", "wait", task_id, program=taskbell)
    await home.stop(signal.SIGKILL)
    assert "kept on disk" in (await finished(survivor, b"\n")).err
    await home.serve()
    await chat.wait_for_post(ANA, "made it with [secret] and password=[secret]", 60)

    assert (await sh(far, f"taskbell tasks cancel {task_id}")).out == f"Cancelled {task_id} (Doomed).\n"
    assert ((await finished(doomed)).code, is_gone(pid)) == (143, True)
    waited = await finished(waiter)
    assert (waited.code, waited.out.startswith(f"{task_id} cancelled: Doomed")) == (1, True)
    await until(lambda: not far.processes())
    assert (await sh(far, "taskbell")).out == "No results are waiting.\n"


async def test_a_token_sees_only_its_own_tasks_and_gets_no_supervisors_calls(home, far):
    others = await home.create("Not yours")
    (own,) = (await sh(far, "taskbell tasks list --json")).json["tasks"]
    assert re.search(rf"{own['taskId']} +cli +succeeded .* echo: hello", (await sh(far, "taskbell tasks")).out)
    assert re.search("Work\n  echo hello", (await sh(far, f"taskbell tasks show {own['taskId']}")).out)
    assert (await sh(far, f"taskbell tasks wait {own['taskId']}; taskbell tasks log {own['taskId']}")).out.endswith(
        "\nhello\n"
    )
    for action in ("show", "wait", "cancel", "log"):
        (await sh(far, f"taskbell tasks {action} {others}")).refused(1, others)
    (await sh(far, f"taskbell tasks cancel {own['taskId']}")).refused(1, "already ended")
    (await sh(far, "taskbell tasks audit")).refused(2, "service's machine")
    installed = await home.cli("tasks", "list", "--json", env={k: v for k, v in far.env.items() if "TASKBELL" in k})
    assert installed.json["count"] == 1

    async with httpx.AsyncClient(base_url=home.url) as api:
        assert (await api.get("/taskbell.pyz")).status_code == 401
        api.headers["Authorization"] = f"Bearer {far.env['TASKBELL_TOKEN']}"
        route, claim = f"/v1/tasks/{own['taskId']}", {"attempt": 1, "host": "h", "holder": "h"}
        calls = [api.post(f"{route}/claim", json=claim), api.get(f"{route}/input/h"), api.put(f"{route}/output")]
        calls.append(api.put(f"{route}/masked-log"))
        assert [(await call).status_code for call in calls] == [403] * 4
        assert (await api.post(f"/v1/tasks/{others}/alert", json={"kind": "quiet", "text": "x"})).status_code == 404
    assert (await home.api.get(f"/v1/tasks/{others}/input/h")).status_code == 403


async def test_at_a_terminal_and_with_no_state_folder_to_unpack_into(home, far):
    (far.path / "a-file").touch()
    async with shell_at_a_terminal(far) as terminal:
        terminal.type(f"TASKBELL_STATE_DIR={far.path}/a-file ./taskbell run -- sh -c 'stty size; exit 3'\n")
        await terminal.expect(f"(?s)the result goes to .*30 120.*{PROMPT}")
    await home.task_where(status="failed", error="Exit code 3.\n30 120")


async def test_the_recipes(home, far, fakes):
    slack = fakes["slack"]
    (far.path / "test.sh").write_text("#!/bin/sh\necho '<failed/>' > report.xml; echo 1 failed; exit 1")
    (far.path / "test.sh").chmod(0o700)
    github = yaml.safe_load(block("recipes.md", "GitHub Actions", "yaml"))["jobs"]["test"]["steps"]
    gitlab = yaml.safe_load(block("recipes.md", "GitLab CI", "yaml"))["test"]
    for branch, lines in (
        ("hub", [step["run"] for step in github if "run" in step]),
        ("lab", gitlab["script"] + gitlab["after_script"]),
    ):
        (far.path / "taskbell").unlink()
        env = {"GITHUB_REF_NAME": branch, "CI_COMMIT_REF_NAME": branch}
        results = [await sh(far, line, env=env) for line in lines]
        assert [(each.code, each.out) for each in results] == [
            (0, ""),
            (1, "1 failed\n"),
            (0, "No results are waiting.\n"),
        ]
        await slack.wait_for_post(CHANNEL, f"Tests of {branch}")
    await until(lambda: ("report.xml", b"<failed/>\n") in [post.file for post in slack.posts])

    (far.path / "taskbell").chmod(0o700)
    (far.path / "train.py").write_text("import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)")
    env = {"SLURM_JOB_ID": "42", "SLURM_JOB_END_TIME": str(int(time.time()))}
    job = await far.spawn("-c", block("recipes.md", "Slurm", "sh"), program="/bin/sh", env=env)
    await far.pid_in("pid")
    job.send_signal(signal.SIGTERM)
    assert "timed out" in (await fakes["telegram"].wait_for_post(ANA, "Slurm job 42 reached its time limit.")).text

    cell = f"def fit(rate): pass\n{block('recipes.md', 'A notebook', 'python')}"
    assert (await far.cli("-I", "-W", "error", "-c", cell, program=far.path / "bin" / "python3")).err == ""
    await home.task_where(task="Sweep", status="succeeded", terminalSummary="3 of 3")


async def test_the_library_works_on_that_python_too(home, far):
    program = """if True:
        import asyncio, contextlib, sys
        sys.path.append("taskbell")
        import taskbell_client as tb
        with contextlib.suppress(KeyError), tb.flow("Release") as flow, flow.task("Raises"):
            raise KeyError("port")
        with contextlib.suppress(ValueError):
            for item in tb.track([1, 2], "Breaks"):
                raise ValueError("bad item")
        for item in tb.track([1, 2], "Leaves"):
            break
        async def wait():
            with contextlib.suppress(tb.Cancelled):
                async with tb.task("Waits"):
                    await asyncio.sleep(600)
            print("went on")
        asyncio.run(wait())
    """
    process = await far.spawn("-I", "-c", program, program=far.path / "bin" / "python3")
    await home.post(f"/v1/tasks/{(await home.task_where(task='Waits'))['taskId']}/cancel")
    result = await finished(process)
    assert (result.out, result.err) == ("went on\n", "")
    assert "KeyError: 'port'" in json.dumps(await home.task_where(task="Raises", status="failed"))
    await home.task_where(task="Breaks", status="failed")
    await home.task_where(task="Leaves", status="succeeded")
