"""Jobs that wait their turn while the settings change."""

from tests.support.home import PEOPLE

ME, ANA, GUEST, GROUP = "telegram:111", "telegram:222", "telegram:999", "telegram:-100123"
UNTIL_GO = "until [ -e ~/go ]; do sleep 0.05; done"


async def test_a_waiting_job_is_cancelled_when_its_asker_loses_it(home, fakes):
    chat, work = fakes["telegram"], {"line": {"command": UNTIL_GO}, "steps": {"flow": str(home.path / "flow.yaml")}}
    (home.path / "flow.yaml").write_text("steps: [{id: a, wait: 1h}]")

    def allow(*entries):
        jobs = {name: job | {"allow": list(entries)} for name, job in work.items()}
        home.configure(chat, jobs=jobs, open_chats=[GROUP], **PEOPLE)

    allow("me", "ana", GROUP)
    await home.serve()
    for name in work:
        for place, sender in ((ME, ME), (ANA, ANA), (GROUP, GUEST)):
            await chat.command(place, sender, f"run {name}")
    allow("me", GROUP)
    for name in work:
        await chat.wait_for_post(ANA, f"ana may no longer run {name}")
    assert [task["requestedBy"] for task in await home.tasks() if task["status"] == "cancelled"] == ["ana"]
    await home.stop()
    allow("me")
    await home.serve()
    for name in work:
        await chat.wait_for_post(GROUP, f"User 999 (guest) may no longer run {name}")
    (home.path / "go").touch()
    await home.task_where(requestedBy="me", status="succeeded")
