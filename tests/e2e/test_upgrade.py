"""What a release stored, and what it left running, goes on under the present code."""

import io
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.home import PEOPLE

RELEASES = ["3a46c7b"]
ME, ANA, GROUP = "telegram:111", "telegram:222", "telegram:-100123"
FLOW = """name: Release
steps:
  - {id: build, run: echo shop.tar.gz}
  - {id: review, approval: {prompt: Ship it, approvers: [ana]}, stdin: $build.stdout}
  - {id: ship, run: 'echo "Shipped $(cat)"', stdin: $build.stdout}
"""


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    """The environment in which `taskbell` is that release."""
    archive = subprocess.run(["git", "archive", request.param], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": f"{folder}:{folder / 'client'}"}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_released_ledger_and_spool_open_whole(new_home, fakes, released, store):
    home, chat = new_home, fakes["telegram"]

    async def old(*args):
        return await home.cli(*args, env=released)

    (home.path / "flow.yaml").write_text(FLOW)
    job = {"command": "echo began >> ~/began; until [ -e ~/go ]; do sleep 0.05; done; echo Deployed", "allow": ["ana"]}
    with ExitStack() as stack:
        database = {"database": stack.enter_context(postgres.scratch_database())} if store == "postgres" else {}
        home.configure(chat, jobs={"deploy": job}, **PEOPLE, **database)
        token = (await old("tokens", "add", "ci", "--for", "ana", "--json")).json["token"]
        await old("cron", "add", "--name", "Nightly", "--cron", "0 0 29 2 *", "--command", "true")
        await home.serve(env=released)
        await chat.connected()
        await chat.command(ANA, ANA, "run deploy")
        await until(lambda: (home.path / "began").exists(), 60)
        await old("tasks", "flow", "run", "flow.yaml", "--to", GROUP)
        question = await chat.wait_for_post(GROUP, "Ship it", 60)
        await home.stop()

        (home.path / "plot.txt").write_text("the plot")
        script = "echo Trained; touch plot.txt"
        await old("run", "--for", "ana", "--label", "Waiting", "--attach", "plot.txt", "--", "sh", "-c", script)
        client = "import taskbell_client as c\nwith c.task('Spooled', patience=0) as t: t.summary = 'Exported'"
        await home.cli("-c", client, program=sys.executable, env=released)
        before = {task["taskId"]: task for task in (await old("tasks", "list", "--json")).json["tasks"]}

        # The upgrade comes with a rename, which the old ledger has not seen.
        people = {"me": PEOPLE["people"]["me"], "ana_b": PEOPLE["people"]["ana"], "ana": {"ids": ["telegram:333"]}}
        home.configure(people=people, jobs={"deploy": job | {"allow": ["ana_b"]}})
        after = {task["taskId"]: task for task in await home.tasks()}
        for task_id, task in before.items():
            kept = ("task", "label", "status", "createdAt", "terminalSummary", "requesterOrigin", "deliveryStatus")
            assert [after[task_id].get(key) for key in kept] == [task.get(key) for key in kept]
            assert after[task_id]["requestedBy"] == {"ana": "ana_b", "me": "me"}[task["requestedBy"]]

        await home.serve()
        assert "Trained" in (await chat.wait_for_post(ANA, "Waiting", 60)).text
        await until(lambda: [post for post in chat.posts_to(ANA) if post.file and post.file[1] == b"the plot"], 60)
        await chat.wait_for_post(ME, "Exported", 60)
        (home.path / "go").touch()
        await chat.wait_for_post(ANA, "Deployed", 60)
        await chat.press(question, "Approve", ANA)
        await chat.wait_for_post(GROUP, "Shipped shop.tar.gz", 60)
        assert ((home.path / "began").read_text(), chat.posts_to("telegram:333")) == ("began\n", [])
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as reporter:
            assert (await reporter.post(f"{home.url}/v1/tasks", json={"task": "x"})).json()["requestedBy"] == "ana_b"
        assert [job["name"] for job in (await home.cli("cron", "list", "--json")).json["jobs"]] == ["Nightly"]
        await home.stop()


async def test_a_released_run_and_client_report_to_the_present_service(home, released):
    home.reserve_port()
    await home.serve()
    token = (await home.cli("tokens", "add", "ci")).out.strip()
    far = {"TASKBELL_URL": home.url, "TASKBELL_TOKEN": token, "TASKBELL_STATE_DIR": str(home.path / "far")}
    for place, env in (("here", released), ("far", released | far)):
        result = await home.cli("run", "--label", f"run {place}", "--", "echo", "Built", env=env)
        assert result.code == 0, result.err  # Here it cannot open the newer ledger, so its result goes by the spool.
        client = f"import taskbell_client as c\nwith c.task('client {place}', patience=60) as t: t.summary = 'Built'"
        assert (await home.cli("-c", client, program=sys.executable, env=env)).err == ""
        await home.task_where(label=f"run {place}", terminalSummary="Built")
        await home.task_where(task=f"client {place}", terminalSummary="Built")
