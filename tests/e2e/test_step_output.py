"""What the supervisor makes of the commands that the service starts."""

import re

from tests.fakes.waiting import until
from tests.support.home import PEOPLE

ME = "telegram:111"


async def run_flow(home, text, *options):
    (home.path / "flow.yaml").write_text(text)
    return await home.cli("tasks", "flow", "run", "flow.yaml", "--wait", *options)


async def log_of(home, step):
    return (await home.cli("tasks", "log", (await home.task_where(sourceId=step))["taskId"])).out


async def test_a_steps_secrets_are_masked_in_its_progress_result_and_log(home, telegram):
    text = """
args: {db_password: {}}
env: {API_TOKEN: correct-horse}
steps:
  - id: leak
    run: echo $API_TOKEN ${db_password} $LOBSTER_ARG_DB_PASSWORD; until [ -e go ]; do sleep 0.05; done; exit 1
"""
    (home.path / "flow.yaml").write_text(text)
    await home.cli("tasks", "flow", "run", "flow.yaml", "--arg", "db_password=battery-staple")
    await home.task_where(progressSummary="[secret] [secret] [secret]")
    (home.path / "go").touch()
    await telegram.wait_for_post(ME, "[secret] [secret] [secret]")
    await home.task_where(sourceId="leak", status="failed")
    assert await log_of(home, "leak") == "[secret] [secret] [secret]\n"
    assert not [post for post in telegram.posts if re.search("horse|staple", post.text)]


async def test_the_output_of_a_piped_step_that_goes_wrong_is_in_its_log_and_not_in_the_chat(home, telegram):
    text = """
env: {API_TOKEN: correct-horse}
steps:
  - {id: %s, run: 'echo over quota $API_TOKEN; exit %d', %s}
  - {id: use, run: cat, stdin: %s}
"""
    await run_flow(home, text % ("piped", 1, "", "$piped.stdout"))
    await run_flow(home, text % ("preview", 1, "approval: Go on?", "x"))
    (home.path / "flow.yaml").write_text(text % ("invalid", 0, "", "$invalid.json"))
    await home.cli("tasks", "flow", "run", "flow.yaml")
    for step in ("piped", "preview", "invalid"):
        await telegram.wait_for_post(ME, f"taskbell tasks log {(await home.task_where(sourceId=step))['taskId']}")
        assert await log_of(home, step) == "[Its standard output]\nover quota [secret]\n"
    assert not [post for post in telegram.posts if "quota" in post.text]


async def test_cron_tells_seven_lines_whole_and_adds_no_locale(home, fakes):
    home.env = {name: value for name, value in home.env.items() if not name.startswith(("LANG", "LC_"))}
    home.configure(fakes["telegram"], **PEOPLE)
    await home.serve()
    command = "echo ALERT ${LC_CTYPE-none}; seq 6"
    await home.cli("cron", "add", "--name", "check", "--every", "1d", "--command", command, "--announce")
    await home.cli("cron", "run", "check")
    await fakes["telegram"].wait_for_post(ME, "ALERT none\n1\n2\n3\n4\n5\n6")


async def test_past_the_cap_commands_queue_and_one_that_waits_for_another_does_not_block_it(home):
    home.configure(limits={"commands": 1})
    await home.serve()
    (home.path / "inner.yaml").write_text("steps: [{id: inner, run: touch inner-ran}]")
    outer = "touch begun; until [ -e go ]; do sleep 0.05; done; taskbell tasks flow run inner.yaml --wait"
    for name, command in (("outer", outer), ("other", "test -e go")):
        (home.path / f"{name}.yaml").write_text(f"steps: [{{id: {name}, run: '{command}'}}]")
        await home.cli("tasks", "flow", "run", f"{name}.yaml")
        await until((home.path / "begun").exists)
    assert (await home.show((await home.task_where(sourceId="other"))["taskId"]))["status"] == "queued"
    (home.path / "go").touch()
    for name in ("other", "inner", "outer"):
        await home.task_where(60, sourceId=name, status="succeeded")
