"""Tasks that an agent does: `/tasks ask`, cron, flows, and `taskbell agent`."""

import signal

import psutil
import pytest

from tests.fakes.waiting import until
from tests.support.agents import SCRIPTED, do, tell
from tests.support.home import is_gone

ME = "telegram:111"


@pytest.fixture
def chat(fakes):
    return fakes["telegram"]


async def result(fake, place, words):
    return await until(lambda: next((p for p in fake.posts_to(place) if words in p.text and not p.is_reply), None), 60)


async def test_ask_shows_progress_asks_permission_and_a_reply_continues_the_session(home, agents, fake, places):
    await agents.serve(fake)
    script = do(
        ["say", "Let me look"], ["work", "Read tests"], ["plan", "completed", "in_progress"], ["permit", "delete"]
    )
    assert (
        "Asked codex"
        in (await fake.command(places.chat, places.ana, f"ask Agent=Codex fix the flaky test\n{script}")).text
    )
    question = await fake.wait_for_post(places.chat, "codex asks: Delete the cache", 60)
    assert (list(question.buttons), "rm -r cache" in question.text) == (
        ["Allow Once", "Allow Always", "Reject Once"],
        True,
    )
    task = await home.task_where(percent=50, runtime="acp", agentId="codex")
    await fake.press(question, "Allow Always", places.ana)
    notice = await result(fake, places.chat, "permission: allow_always")
    assert ("fix the flaky test" in notice.text, "Let me look" in notice.text) == (True, False)
    assert (await home.api.get(f"/v1/flows/{task['parentFlowId']}")).json()["status"] == "succeeded"

    await tell(fake, places.chat, places.ana, "and the other one", reply_to=notice)
    await until(lambda: any("chat reply" in post.text for post in fake.posts), 60)
    first, second = agents.heard()
    assert (second["session"], "fix the flaky test" in second["history"], is_gone(first["pid"])) == (
        first["session"],
        True,
        True,
    )


async def test_a_slack_thread_goes_on_with_what_was_asked_and_a_retry_keeps_its_author(home, agents, fakes):
    slack, thread, ana = fakes["slack"], "slack:channel:C1:thread:171.001", "slack:user:U2"
    await agents.serve(slack)
    await tell(slack, thread, ana, f"tasks ask agent=codex {do(['stop', 'refusal'])}")
    await slack.press(await result(slack, thread, "refused"), "Retry", "slack:user:U1")
    await tell(slack, thread, ana, "try it this way")
    await result(slack, thread, "chat reply")
    assert [(task["agentId"], task["requestedBy"]) for task in await home.tasks()] == [("codex", "ana")] * 3


async def test_permissions_that_need_no_answer_or_get_none(home, agents, chat):
    await agents.serve(
        chat,
        main={"auto_allow": ["read"], "env": ["PASSED", "TASKBELL_TOKEN"], "allow": ["me"]},
        timing={"permission_timeout": "300ms"},
    )
    assert (await home.cli("agent", "--message", do(["permit", "read"]))).out == "permission: allow_once\n"
    assert (await home.cli("agent", "--message", do(["permit", "execute"]))).out == "permission: reject_once\n"
    assert {"PASSED", "NOT_PASSED"} & set(agents.heard("environment")[0]["environment"]) == {"PASSED"}
    assert "may not use the agent main" in (await chat.command("telegram:222", "telegram:222", "ask hello")).text
    assert "Did you mean codex?" in (await chat.command(ME, ME, "ask agent=codx hello")).text
    made = [(task["runtime"], task["notifyPolicy"], task["childSessionKey"]) for task in await home.tasks()]
    assert made == [("cli", "silent", "agent:main:main")] * 2
    assert "direct:me" not in (await home.cli("tasks")).out


async def test_an_agent_that_goes_wrong_ends_its_task_with_the_cause_and_leaves_no_process(home, agents, chat):
    others = {
        "missing": {"command": ["no-such-agent"]},
        "stranger": {"command": [*SCRIPTED, "--logged-out"]},
        "babbler": {"command": ["yes", "hello"]},
    }
    await agents.serve(chat, others=others, timing={"agent_quiet": "2s"})
    for typed, status, cause in (
        ("agent=missing x", "failed", "is not installed: no-such-agent was not found"),
        ("agent=stranger x", "failed", "wants a login"),
        ("agent=babbler x", "failed", "not ACP"),
        (
            do(["say", "half an answer"], ["daemon"], ["crash"]),
            "failed",
            "exited with code 3 before it had answered.\nout of memory",
        ),
        (do(["hang"]), "timed_out", "hung: it sent nothing for 2s"),
        (do(["garbage"], ["hang"]), "failed", "not ACP. Check its `command`.\nSegmentation fault?"),
        (do(["say", "half an answer"], ["stop", "max_tokens"]), "failed", "stopped at its token limit"),
        (do(["stop", "refusal"]), "failed", "refused"),
    ):
        task_id = (await chat.command(ME, ME, f"ask {typed}")).buttons["Details"].split()[1]
        task = await home.task_where(60, taskId=task_id, status=status)
        assert (cause in task["error"], "terminalSummary" in task) == (True, False), task
        assert [process.pid for process in home.processes()] == [home.service.pid]
    await chat.command(ME, ME, f"ask {do(['work', 'Look around'])}")
    await result(chat, ME, "The agent ended without an answer.")
    assert (await home.api.get("/v1/flows?status=blocked")).json()["count"] == 1


async def test_cancel_goes_by_the_protocol_and_stops_all_that_the_agent_started(home, agents, chat):
    await agents.serve(chat)
    for _ in range(2):
        await chat.command(ME, ME, f"ask {do(['daemon'], ['wait_for', 'never'])}")
    daemon = await home.pid_in("agents/daemon")
    queued, running = await home.tasks()
    assert queued["status"] == "queued"
    for task in (queued, running):
        await chat.command(ME, ME, f"cancel {task['taskId']}")

    async def stopped():
        return "stopped" in [
            event["kind"] for event in (await home.api.get(f"/v1/tasks/{running['taskId']}")).json()["timeline"]
        ]

    await until(stopped, 40)
    assert (is_gone(daemon), len(agents.heard("cancelled")), len(agents.heard())) == (True, 1, 1)


@pytest.mark.parametrize("victim", ["agent", "guard", "service", "service and guard"])
async def test_a_kill_during_a_turn_gives_one_true_outcome_and_retry_loads_the_session(home, agents, chat, victim):
    await agents.serve(chat)
    await chat.command(ME, ME, f"ask {do(['daemon'], ['wait_for', 'go'], ['say', 'all done'])}")
    daemon, agent = await home.pid_in("agents/daemon"), psutil.Process(agents.heard()[0]["pid"])
    guard = agent.parent()
    if "service" in victim:
        if "guard" in victim:
            guard.suspend()
        await home.stop(signal.SIGKILL)
    if victim != "service":
        (agent if victim == "agent" else guard).kill()
    if "service" in victim:
        await home.serve()
    notice = await result(
        chat, ME, "A restart of the service cut the agent off" if "service" in victim else "was killed by SIGKILL"
    )
    await until(lambda: is_gone(daemon) and is_gone(agent.pid), 40)
    assert len(agents.heard()) == 1
    agents.let_go()
    await chat.press(notice, "Retry", ME)
    await result(chat, ME, "succeeded")
    assert [("lost after" in post.text, "succeeded" in post.text) for post in chat.posts if not post.is_reply] == [
        ("service" in victim, False),
        (False, True),
    ]
    assert agents.heard()[1]["session"] == agents.heard()[0]["session"]


async def test_the_market_intel_job_as_written(home, agents, fakes):
    slack, channel = fakes["slack"], "slack:channel:C1234567890"
    (home.state / "intel.yaml").write_text(
        "steps: [{id: review, run: echo the brief, approval: required}, {id: send, run: echo sent}]"
    )
    agents.on("chat", ["tool", "job_run", {"name": "market-intel"}], ["say", "The workflow has started."])
    await agents.serve(slack, jobs={"market-intel": {"flow": "intel.yaml"}})
    added = await home.shell(
        'taskbell cron add --name "Market intelligence brief" --cron "0 7 * * 1-5" --tz "America/New_York" '
        '--session session:market-intel --message "Run the market-intel workflow." --announce --channel slack '
        '--to "channel:C1234567890"'
    )
    assert added.code == 0, added
    await home.cli("cron", "run", "Market intelligence brief")
    await slack.press(await slack.wait_for_post(channel, "the brief", 60), "Approve", "slack:user:U1")
    await result(slack, channel, "sent")
    await result(slack, channel, "The workflow has started.")
    await home.stop()
    await home.serve()
    await home.cli("cron", "run", "Market intelligence brief")
    first, second = await agents.have_heard(2)
    assert (first["history"], second["history"]) == ("", "Run the market-intel workflow.\n")


async def test_an_isolated_run_waits_for_its_descendants_and_announces_only_the_final_answer(home, agents, chat):
    await agents.serve(chat)
    too_deep = do(["tool", "sessions_spawn", {"task": "x"}], ["say", "the figures"])
    child = do(["tool", "sessions_spawn", {"task": too_deep, "label": "grandchild"}], ["say", "On it"])
    script = do(["daemon"], ["tool", "sessions_spawn", {"task": child, "label": "child"}], ["say", "On it"])
    await home.cli("cron", "add", "--name", "Digest", "--at", "1s", "--announce", "--to", ME, "--message", script)
    await until(lambda: chat.posts, 120)
    assert [("✅ Digest" in post.text, "children reply" in post.text) for post in chat.posts] == [(True, True)]
    assert is_gone(await home.pid_in("agents/daemon"))
    assert [call["is_error"] for call in agents.heard("tool")] == [False, False, True]
    assert "the figures" in agents.heard()[3]["prompt"]


async def test_agent_steps_are_held_to_their_schema(home, agents, chat):
    await agents.serve(chat)
    (home.path / "flow.yaml").write_text(
        """steps:
  - {id: fetch, run: echo three bugs}
  - id: count
    agent: codex
    prompt: Count them.
    stdin: $fetch.stdout
    schema: {type: object, required: [count], properties: {count: {type: integer, minimum: 1}}}
  - {id: show, run: cat, stdin: $count.json}
"""
    )
    agents.on("chat", ["say", '{"count": 0}'])
    blocked = await home.cli("tasks", "flow", "run", "flow.yaml", "--wait")
    assert (blocked.code, "does not fit the schema at $.count: minimum 1" in blocked.out) == (1, True), blocked
    assert ("three bugs" in agents.heard()[0]["prompt"], "cannot be used" in agents.heard()[1]["prompt"]) == (
        True,
        True,
    )
    agents.on("chat", ["say", 'Here:\n```json\n{"count": 3}\n```'])
    await home.cli("tasks", "flow", "retry", "agent:main:main")
    assert (await home.task_where(60, sourceId="show", status="succeeded"))["terminalSummary"] == '{"count": 3}'


async def test_with_no_agent_none_of_this_is_imported(home, chat):
    home.configure(chat)
    await home.serve(env={"PYTHONPROFILEIMPORTTIME": "1"})
    await chat.connected()
    await home.complete(to=ME)
    await home.task_where(deliveryStatus="delivered")
    imported = {line.rpartition("|")[2].strip() for line in home.log.splitlines()}
    assert ("bot.service.app" in imported, imported & {"acp", "mcp", "jsonschema", "bot.agents"}) == (True, set())
    (await home.cli("agent", "--message", "hello")).refused(1, "There is no agent main")
