import re

from tests.e2e.test_flows import ME, flow_where, start
from tests.fakes.waiting import until
from tests.support.control_ui import UiClient
from tests.support.home import PEOPLE

LOAD = """
name: Load
args: {db_password: }
env: {PATH: "/opt/bin:${PATH}"}
steps:
  - {id: fetch, run: 'echo "$API_TOKEN ${db_password} ${PATH%%:*}"', env: {API_TOKEN: battery-staple}}
  - {id: review, approval: {prompt: "Load with ${db_password}?", approvers: [me, ana]}, stdin: $fetch.stdout}
  - {id: load, run: 'tee received | sed "s/^/Loaded /"', stdin: $fetch.stdout}
"""
QUESTION = ("Load with [secret]?", "[secret] [secret] /opt/bin", "approved at the terminal, on behalf of ana")


async def test_a_flow_keeps_its_question_and_answer_everywhere_and_its_secrets_nowhere(home, telegram):
    flow_id = await start(home, LOAD, "--arg", "db_password=correct-horse")
    question = await telegram.wait_for_post(ME, "Load with", 40)
    listed = (await home.cli("tasks", "flow", "list")).out
    assert re.search(r"Controller +Tasks .*\n.* taskbell/steps +0 active/1 total", listed)
    await home.cli("tasks", "flow", "approve", flow_id, "--for", "ana")
    await telegram.wait_for_post(ME, "Loaded [secret] [secret] /opt/bin", 40)
    flow = await flow_where(home, flow_id, status="succeeded")
    assert (home.path / "received").read_text() == "battery-staple correct-horse /opt/bin\n"
    async with UiClient(home) as owner:
        await owner.sign_in()
        page = await owner.read(f"/ui/flows/{flow_id}")
        task_pages = [await owner.read(f"/ui/tasks/{task['taskId']}") for task in flow["tasks"]]
    shown = (await home.cli("tasks", "flow", "show", flow_id)).out
    latest = (await home.cli("history", "--json")).json["history"][0]
    assert (latest["action"], latest["by"], latest["detail"]) == ("approve", "me", f"review: {QUESTION[2]}")
    await until(lambda: not question.buttons)
    for place in (question.text, page, shown, str(flow)):
        assert all(part in place for part in QUESTION), place
    everything = str([page, task_pages, shown, flow, [post.text for post in telegram.posts]])
    assert not re.search("battery-staple|correct-horse|approved by ana", everything)


async def test_a_step_whose_env_needs_a_variable_that_is_not_set_fails_and_says_which(home, telegram):
    await start(home, "steps: [{id: a, run: touch ran, env: {X: '${NOT_SET_ANYWHERE}'}}]")
    await telegram.wait_for_post(ME, "X uses the variable NOT_SET_ANYWHERE, which is not set", 40)
    assert not (home.path / "ran").exists()


async def test_a_cron_jobs_secret_argument_reaches_only_its_command(home, telegram):
    command = 'echo "$TASKBELL_ARG_DB_PASSWORD" | tee -a received | sed "s/^/Used /"'
    options = ("--every", "2s", "--announce", "--command", command, "--arg", "db_password=correct-horse")
    added = await home.cli("cron", "add", "--name", "load", *options)
    assert "db_password=[secret]" in added.out
    assert (await home.cli("cron", "show", "load", "--json")).json["args"] == {"db_password": "[secret]"}
    await telegram.wait_for_post(ME, "Used [secret]", 40)
    assert (home.path / "received").read_text().startswith("correct-horse\n")


async def test_a_secret_that_one_step_takes_from_the_service_is_masked_in_all_and_never_stored(home, fakes):
    home.configure(chat := fakes["telegram"], **PEOPLE)
    await home.serve(env={"FOO": "battery-staple"})
    steps = """steps:
      - {id: fetch, run: 'echo "$API_TOKEN" > ~/kept', env: {API_TOKEN: '${FOO}'}}
      - {id: show, run: 'echo "Got $(cat ~/kept)"'}
    """
    await start(home, steps)
    assert "Got [secret]" in (await chat.wait_for_post(ME, "Got ", 40)).text
    assert [path.name for path in home.database.parent.iterdir() if b"battery-staple" in path.read_bytes()] == []


async def test_cron_show_masks_a_secret_that_a_narrow_screen_would_wrap(home):
    secret = "correct horse battery staple and more words"
    await home.cli("cron", "add", "--name", "load", "--every", "1d", "--command", "true", "--arg", f"note={secret}")
    shown = await home.cli("cron", "show", "load", env={"COLUMNS": "40", "DB_PASSWORD": secret})
    assert ("note=[secret]" in shown.out, "horse" in shown.out) == (True, False), shown.out
