"""A team runs a deploy from its channel by tapping, on each platform."""

import signal

from tests.fakes.waiting import until
from tests.support.home import PEOPLE

DEPLOY = {
    "description": "Ship the web app",
    "command": 'until test -e go; do sleep 0.05; done; echo "shipped $TASKBELL_ARG_VERSION to $TASKBELL_ARG_ENV"',
    "params": {
        "env": {"choices": ["dev", "test", "staging", "canary", "production"]},
        "version": {"pattern": "[0-9.]+", "description": "Such as 1.4"},
    },
    "allow": ["developers"],
    "approval": {"approvers": ["leads"], "self_approve": False},
}


async def test_a_member_starts_a_deploy_by_tapping_and_a_second_person_approves_it(home, fake, places):
    groups = {"developers": {"members": ["ana"]}, "leads": {"members": ["me", "ana"]}}
    home.configure(
        fake, groups=groups, jobs={"deploy": DEPLOY | {"cwd": str(home.path)}}, timing={"card_every": "0.2s"}, **PEOPLE
    )
    await home.serve()
    form = await fake.command(places.chat, places.ana, "run")
    assert "Ship the web app" in form.text
    assert await fake.press(form, "deploy", places.ana) is form
    assert await fake.pick(form, "production", places.ana) is form
    prompt = await fake.press(form, "Enter version", places.ana)

    await home.stop(signal.SIGKILL)
    await home.serve()
    assert await fake.fill(prompt, "`1.4`", places.ana) is form
    assert "env: production\nversion: 1.4" in form.text
    assert "Only ana can fill in this form" in (await fake.press(form, "Start", places.me)).text
    await fake.press(form, "Start", places.ana)

    card = await fake.wait_for_post(places.chat, "Started by ana")
    question = await until(lambda: next((post for post in fake.posts if "Approve" in post.buttons), None))
    assert all(words in card.text for words in ("✋ deploy env=production version=1.4", "Waits for approval from me."))
    assert "Only me can" in (await fake.press(question, "Approve", places.ana)).text
    await fake.press(question, "Approve", places.me)
    await until(lambda: "running" in card.text)
    (home.path / "go").touch()
    result = await fake.wait_for_post(places.chat, "shipped 1.4 to production")
    await until(lambda: "succeeded" in card.text)
    public = [post for post in fake.posts_to(places.chat) if not post.private and "deploy env=" in post.text]
    assert {post for post in public if not post.text.startswith("Only")} == {card, question, result}

    history = (await home.cli("history", "--json", "--job", "deploy")).json["history"]
    assert [(each["action"], each["by"], each["from"]) for each in reversed(history)] == [
        ("start", "ana", places.chat),
        ("approve", "me", places.chat),
    ]
    assert history[-1]["values"] == {"env": "production", "version": "1.4"}
    home.check_log()
