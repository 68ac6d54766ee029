"""A team's guarded job, reminders and history, through the real service."""

import csv
import io
import signal

from tests.fakes.waiting import until
from tests.support.home import PEOPLE

ME, ANA, GROUP = "telegram:111", "telegram:222", "telegram:-100123"


async def test_a_guarded_scheduled_job_is_one_table(home, fakes):
    fake = fakes["telegram"]
    (home.state / "deploy.env").write_text("DB=plainword\n")
    deploy = {
        "description": "Ship the shop",
        "command": 'taskbell progress "at $DB"; echo "$REGION" > out.txt; '
        'echo "used $DB in $REGION as $TASKBELL_ARG_DB_PASSWORD"',
        "params": {"db_password": {"pattern": ".+", "default": "kitten"}},
        "schedule": "2s",
        "to": GROUP,
        "env": {"REGION": "north"},
        "env_file": "deploy.env",
        "attach": "*.txt",
        "approval": ["devs"],
    }
    home.configure(fake, jobs={"deploy": deploy}, groups={"devs": {"members": ["ana"]}}, **PEOPLE)
    await home.serve()
    question = await fake.wait_for_post(GROUP, "Ship the shop")
    (await home.cli("cron", "rm", "deploy")).refused(1, "[jobs.deploy]")
    assert "Paused" in (await fake.command(GROUP, ME, "cron pause deploy")).text
    assert "I will remind you" in (await fake.command(GROUP, ANA, "remind 2s water the <b>plants")).text
    await home.stop(signal.SIGKILL)
    await home.serve()
    reminder = await fake.wait_for_post(GROUP, "🔔 Reminder")
    assert (reminder.pings, reminder.text.count("🔔")) == (["222"], 1)
    assert not (home.path / "out.txt").exists()
    await fake.press(question, "Approve", ANA)
    await fake.wait_for_post(GROUP, "used [secret] in north as [secret]")
    assert await until(lambda: [post.file for post in fake.posts if post.file]) == [("out.txt", b"north\n")]
    assert not any(b"plainword" in file.read_bytes() for file in home.database.parent.iterdir())

    found = (await home.cli("history", "--job", "deploy", "--since", "1h", "--json")).json["history"]
    assert [(each["action"], each["by"], each["from"], each["values"]) for each in found] == [
        ("approve", "ana", GROUP, {"db_password": "[secret]"}),
        ("pause", "me", GROUP, {}),
        ("start", None, "schedule", {"db_password": "[secret]"}),
    ]
    home.check_log()


async def test_a_flow_job_sends_its_files_and_a_typed_secret_is_taken_out_of_the_chat(home, fakes):
    fake = fakes["telegram"]
    (home.state / "report.yaml").write_text(
        "args: {password: {default: ''}}\n"
        "steps:\n"
        "  - {id: draft, run: 'echo draft > a.txt; echo other > b.txt; echo $TASKBELL_ARG_PASSWORD'}\n"
        "  - {id: check, approval: 'Good?', stdin: $draft.stdout}\n"
        "  - {id: finish, run: 'echo final > a.txt'}\n"
    )
    report = {"flow": "report.yaml", "attach": "*.txt", "params": {"password": {"pattern": "[a-z]+"}}}
    home.configure(fake, jobs={"report": report}, **PEOPLE)
    await home.serve()
    assert "must match" in (await fake.command(GROUP, ME, "run report password=k1tten")).text
    assert (await fake.wait_for_post(GROUP, "Please delete it")).pings == ["111"]

    form = await fake.command(ME, ME, "run report")
    await fake.fill(await fake.press(form, "Enter password", ME), "kitten", ME)
    await fake.press(form, "Start", ME)
    question = await fake.wait_for_post(ME, "Good?")
    await fake.press(question, "Approve", ME)
    await until(lambda: len([post for post in fake.posts if post.file]) == 2)
    assert dict(post.file for post in fake.posts if post.file) == {"a.txt": b"final\n", "b.txt": b"other\n"}
    assert "kitten" not in repr([fake.typed, fake.posts])
    home.check_log()


async def test_a_flow_masks_what_its_steps_print_of_an_env_file_and_stores_none_of_the_rest(home, fakes):
    fake = fakes["telegram"]
    (home.state / "ship.env").write_text("SITE=north/shop\nUNUSED=neverprinted\n")
    (home.state / "plan.sh").write_text(r"""echo "{\"site\": \"$SITE\"}" | sed 's,/,\\/,'""")  # As PHP writes it.
    (home.state / "ship.yaml").write_text(
        "steps:\n"
        "  - {id: plan, run: sh plan.sh}\n"
        "  - {id: first, approval: 'Begin?'}\n"
        "  - {id: second, approval: 'Ship to $plan.json.site now?', stdin: $plan.json.site}\n"
    )
    home.configure(fake, jobs={"ship": {"flow": "ship.yaml", "env_file": "ship.env"}}, **PEOPLE)
    await home.serve()
    await fake.command(ME, ME, "run ship")
    first = await fake.wait_for_post(ME, "Begin?")
    await home.stop(signal.SIGKILL)
    (home.state / "ship.env").write_text("SITE=elsewhere\n")
    await home.serve()
    await fake.press(first, "Approve", ME)
    await fake.press(await fake.wait_for_post(ME, "Ship to [secret] now?"), "Approve", ME)
    await fake.wait_for_post(ME, "succeeded in")
    assert "north" not in repr(fake.posts)
    assert not any(b"neverprinted" in file.read_bytes() for file in home.database.parent.iterdir())
    home.check_log()


async def test_a_cron_job_needs_no_name_and_no_cell_of_the_history_is_a_formula(home):
    home.configure(**PEOPLE)
    added = await home.cli("cron", "add", "--at", "tomorrow 9am", "--tz", "Asia/Tokyo", "--system-event", '=1+1;"@a')
    assert ('Added =1+1;"@a' in added.out, "09:00:00 JST" in added.out) == (True, True)
    await home.cli("cron", "run", '=1+1;"@a')
    (row,) = csv.DictReader(io.StringIO((await home.cli("history", "--csv", "--by", "me")).out))
    assert (row["action"], row["from"], row["job"], row["title"]) == ("start", "terminal", *["'=1+1;\"@a"] * 2)
    (await home.cli("history", "--by", "nobody", "--json")).refused(2, "There is no person 'nobody'")


async def test_the_main_agent_sets_a_reminder(home, agents, fakes):
    fake = fakes["telegram"]
    agents.on("chat", ["tool", "remind", {"when": "in 1 second", "text": "Tea is ready"}], ["say", "Done."])
    await agents.serve(fake)
    await fake.say(ME, ME, "Remind me of the tea.")
    assert "Tea is ready" in (await fake.wait_for_post(ME, "🔔 Reminder", 60)).text
