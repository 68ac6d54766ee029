"""`taskbell db restore`: what was open in the backup is neither repeated in silence nor trusted."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.home import PEOPLE

ME = "telegram:111"


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_restore_labels_notices_starts_nothing_and_has_tokens_confirmed(home, fakes, store):
    chat, ran = fakes["telegram"], home.path / "ran"
    (home.path / "flow.yaml").write_text("steps: [{id: a, run: 'echo step >> ~/ran'}]")
    with ExitStack() as stack:
        first, second = (
            stack.enter_context(postgres.scratch_database()) if store == "postgres" else None for _ in "12"
        )
        home.configure(chat, **PEOPLE, **{"database": first} if first else {})
        token = (await home.cli("tokens", "add", "ci", "--json")).json["token"]
        secret = (await home.cli("webhooks", "add", "shop", "--format", "gitlab", "--json")).json["secret"]
        key = (await home.cli("checks", "ping-key", "--for", "ana", "--to", "telegram:-100123", "--json")).json["key"]
        uuid = "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278"
        await home.cli("checks", "add", "backup", "--uuid", uuid)
        await home.cli("run", "--label", "Told before", "--", "true")
        await home.cli("cron", "add", "--name", "Deploy", "--every", "1d", "--command", "echo deploy >> ~/ran")
        queued = (await home.cli("cron", "run", "Deploy", "--json")).json["taskId"]
        await home.cli("cron", "add", "--name", "Once", "--at", "2s", "--command", "echo once >> ~/ran")
        flow = (await home.cli("tasks", "flow", "run", "flow.yaml", "--json")).json["flowId"]
        if first:
            dump = subprocess.check_output(["pg_dump", first])
        else:
            await home.cli("db", "backup", "backup")

        await home.serve()
        await home.task_where(task="Once", status="succeeded")
        await home.task_where(taskId=queued, status="succeeded")
        await home.task_where(parentFlowId=flow, status="succeeded")
        assert "repeat" not in (await chat.wait_for_post(ME, "Told before")).text
        (await home.cli("db", "restore", *[] if first else ["backup"])).refused(1, "running")
        await home.stop()
        chat.posts.clear()

        if first:
            subprocess.run(["psql", "-q", second], input=dump, check=True, capture_output=True)
            home.configure(database=second)
        said = await home.cli("db", "restore", *[] if first else ["backup"])
        assert all(word in said.out for word in (queued, flow, "tokens confirm ci")), said
        await home.serve()
        assert "may be a repeat" in (await chat.wait_for_post(ME, "Told before")).text
        for ref in (queued, flow):
            await until(lambda r=ref: [p for p in chat.posts_to(ME) if r in p.text and "from a backup" in p.text])

        async def answers():
            event = {"X-Gitlab-Token": secret, "X-Gitlab-Event": "Push Hook"}
            return [
                (await home.api.get("/v1/tasks", headers={"Authorization": f"Bearer {token}"})).status_code,
                (await home.api.post("/webhooks/shop", headers=event, json={})).status_code,
                (await home.api.get(f"/ping/{key}/nightly?create=1")).status_code,
                (await home.api.get(f"/ping/{uuid}")).status_code,
            ]

        assert await answers() == [401, 404, 404, 404]
        assert "refused until" in (await home.cli("checks", "show", "backup")).out
        await home.shell("\n".join(line for line in said.out.splitlines() if line.startswith("  taskbell")))
        assert await answers() == [200, 200, 201, 200]
        assert sorted(ran.read_text().split()) == ["deploy", "once", "step"]

        await home.cli("tasks", "retry", flow)
        await home.task_where(parentFlowId=flow, status="succeeded")
        assert sorted(ran.read_text().split()) == ["deploy", "once", "step", "step"]
        await home.stop()


async def test_a_file_that_is_no_backup_leaves_the_ledger_alone(home):
    before = home.database.read_bytes()
    (home.path / "notes").write_text("not a database")
    (await home.cli("db", "restore", "notes")).refused(2, "not a backup")
    (await home.cli("db", "restore", "missing")).refused(2, "no file")
    assert home.database.read_bytes() == before


async def test_a_damaged_ledger_can_be_replaced_and_is_kept(home):
    await home.cli("db", "backup", "backup")
    home.database.write_bytes(b"damaged" * 1000)
    assert (await home.cli("db", "restore", "backup")).code == 0
    assert await home.tasks() == []
    assert [path.read_bytes() for path in home.database.parent.glob("replaced-*.sqlite")] == [b"damaged" * 1000]
