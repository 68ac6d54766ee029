"""The main agent in conversation, with its tools, its heartbeat turns and its media tasks."""

import json
import signal

import psutil
import pytest

from tests.fakes.waiting import until
from tests.support.agents import do, tell

ME, GROUP, TOPIC = "telegram:111", "telegram:-100123", "telegram:-100123:topic:42"


@pytest.fixture
def chat(fakes):
    return fakes["telegram"]


async def test_dms_and_mentions_are_turns_one_at_a_time_and_make_no_task(home, agents, fake, places):
    await agents.serve(fake)
    await tell(fake, places.chat, places.ana, "not for the bot", mention=False)
    await tell(fake, places.stranger, places.stranger, "let me in")
    await tell(fake, places.me, places.me, do(["work", "Look"], ["wait_for", "go"], ["say", "first"]))
    await agents.have_heard(1)
    await tell(fake, places.me, places.me, do(["say", "NO_REPLY"]))
    await tell(fake, places.thread, places.ana, "hello there")
    await fake.wait_for_post(places.thread, "chat reply", 60)
    assert [record["prompt"] for record in agents.heard()[1:]] == ["ana says: hello there"]
    agents.let_go()
    await agents.have_heard(3)
    await tell(fake, places.me, places.me, do(["say", "last"]))
    await fake.wait_for_post(places.me, "last")
    assert [post.text.split()[0] for post in fake.posts_to(places.me)] == ["first", "last"]
    assert (await home.tasks(), len({record["session"] for record in agents.heard()})) == ([], 2)


async def test_a_turn_that_is_cut_off_says_so_once_and_the_next_message_is_answered(home, agents, chat):
    await agents.serve(chat)
    await tell(chat, ME, ME, do(["permit", "execute"]))
    question = await chat.wait_for_post(ME, "main asks", 60)
    await home.stop(signal.SIGKILL)
    await home.serve()
    await chat.wait_for_post(ME, "Send your message again")
    assert "no longer needed" in (await chat.press(question, "Allow Once", ME)).text
    await tell(chat, ME, ME, do(["crash"]))
    await chat.wait_for_post(ME, "exited with code 3", 60)
    await tell(chat, ME, ME, "hello")
    await chat.wait_for_post(ME, "chat reply", 60)
    assert sum("cut the agent off" in post.text for post in chat.posts) == 1


async def test_a_turn_can_be_stopped_and_one_that_waits_is_checked_again(home, agents, chat):
    await agents.serve(chat)
    await tell(chat, GROUP, ME, do(["wait_for", "never"]))
    await agents.have_heard(1)
    await tell(chat, GROUP, "telegram:222", "me next")
    assert "answering 2 messages" in (await chat.command(GROUP, ME)).text
    home.settings["agents"]["main"]["allow"] = ["me"]
    home.configure()
    await until(lambda: "read again" in home.log)
    (home.state / "taskbell.toml").write_text("not toml")
    await tell(chat, ME, ME, do(["tool", "tasks_list", {}]))
    await chat.wait_for_post(ME, "ended without an answer", 60)
    assert [call["is_error"] for call in agents.heard("tool")] == [False]
    psutil.Process(agents.heard()[0]["pid"]).kill()
    await chat.wait_for_post(GROUP, "ana may no longer use the agent main", 60)
    await tell(chat, ME, ME, do(["wait_for", "never"]))
    await agents.have_heard(3)
    assert "Stopped the agent's answer to 1 message" in (await chat.command(ME, ME, "stop")).text
    await agents.have_heard(1, "cancelled")


async def test_an_event_keeps_its_text_whatever_the_agent_says_and_the_turn_still_ends(home, agents, chat):
    await agents.serve(chat, timing={"relay": "20s"})
    agents.on("heartbeat", ["tool", "message", {"text": "API Error: 529"}], ["wait_for", "never"])
    await home.cli("event", "Take the pills at 9")
    await chat.wait_for_post(ME, "Take the pills at 9", 60)
    await tell(chat, ME, ME, "hello")
    await chat.wait_for_post(ME, "chat reply", 90)


async def test_a_discord_thread_is_allowed_through_its_channel_in_heartbeats_too(home, agents, fakes):
    thread, channel = "discord:channel:201", "discord:channel:200"
    jobs = {"a": {"command": "true", "allow": [channel]}}
    chat = await agents.serve(fakes["discord"], {"allow": [channel]}, jobs=jobs, open_chats=[channel])
    agents.on("heartbeat", ["tool", "job_run", {"name": "a"}], ["say", "The job is done."])
    await tell(chat, thread, "discord:user:66", "hello")
    await chat.wait_for_post(thread, "chat reply", 60)
    await home.cli("event", "--session", f"agent:main:{thread}", "Time for the job")
    await chat.wait_for_post(thread, "The job is done.", 60)
    assert agents.heard("tool")[0]["is_error"] is False


async def test_in_a_group_the_agent_words_the_result_of_what_it_spawned(home, agents, chat):
    await agents.serve(chat)
    agents.on("heartbeat", ["say", "The research is in."])
    spawn = ["tool", "sessions_spawn", {"task": do(["wait_for", "go"], ["say", "42 papers"]), "label": "Research"}]
    await tell(chat, TOPIC, "telegram:222", do(spawn, ["say", "Started."]))
    await chat.wait_for_post(TOPIC, "Started.", 60)
    task = await home.task_where(runtime="subagent", requestedBy="ana")
    assert task["taskId"] in (await chat.command(TOPIC, ME)).text
    agents.let_go()
    reply = await chat.wait_for_post(TOPIC, "The research is in.", 60)
    assert all(words in reply.text for words in ("✅ Research", task["taskId"], "succeeded"))
    await home.task_where(deliveryStatus="delivered")
    assert ("42 papers" in agents.heard()[-1]["prompt"], len([post for post in chat.posts if not post.is_reply])) == (
        True,
        2,
    )


async def test_an_agent_that_is_down_slow_or_silent_never_costs_a_result(home, agents, chat):
    await agents.serve(
        chat, timing={"relay": "4s"}, jobs={"fill": {"command": "echo disk full; exit 1", "notify": "done_only"}}
    )
    agents.on("chat", ["tool", "job_run", {"name": "fill"}], ["say", "NO_REPLY"])
    for count, steps in enumerate(
        (
            [["say", "HEARTBEAT_OK"]],
            [["say", "NO_REPLY"]],
            [["crash"]],
            [["wait_for", "never"], ["say", "too late"]],
        ),
        1,
    ):
        agents.on("heartbeat", *steps)
        await tell(chat, GROUP, ME, "fill the disk")
        await until(lambda count=count: len(chat.posts) == count, 60)
    await tell(chat, GROUP, ME, do(["say", "It is full."]))
    await chat.wait_for_post(GROUP, "It is full.", 60)
    assert ["disk full" in post.text for post in chat.posts] == [True] * 4 + [False]
    assert "already been told" in agents.heard()[-1]["prompt"]


async def test_an_idle_heartbeat_calls_no_model_until_there_is_a_checklist(home, agents, chat):
    (home.state / "HEARTBEAT.md").write_text("# Checklist\n<!-- Add lines -->\n- \n")
    agents.on("heartbeat", ["say", "All is well. HEARTBEAT_OK"])
    await agents.serve(chat, heartbeat={"every": "200ms"})
    await home.cli("event", "--session", "agent:main:slack:channel:C1", "--next-heartbeat", "a tick has passed")
    await chat.wait_for_post(ME, "a tick has passed")
    assert agents.heard("pid") == []
    (home.state / "HEARTBEAT.md").write_text("- Is the disk full?\n")
    assert "Is the disk full?" in (await agents.have_heard(2))[0]["prompt"]
    assert len(chat.posts) == 1


async def test_what_an_agent_says_beside_heartbeat_ok_is_posted(home, agents, chat):
    (home.state / "HEARTBEAT.md").write_text("- Are the backups made?\n- Is the disk full?\n")
    agents.on("heartbeat", ["say", "The disk is full.\nBackups: HEARTBEAT_OK"])
    await agents.serve(chat, heartbeat={"every": "200ms"})
    await chat.wait_for_post(ME, "The disk is full.", 60)


async def test_tools_reach_no_other_session_even_for_an_operator(home, agents, chat):
    await agents.serve(chat, jobs={"secret": {"command": "true", "allow": ["ana"]}})
    elsewhere, own = await home.create("private", to="telegram:222"), await home.create("mine", to=ME)
    await home.api.put(f"/v1/tasks/{elsewhere}/files/a.txt", content="x")
    calls = [
        ("tasks_list", {}),
        ("session_status", {}),
        ("tasks_cancel", {"id": elsewhere}),
        ("tasks_cancel", {"id": "agent:main:direct:ana"}),
        ("message", {"text": "x", "files": [f"{elsewhere}/a.txt"]}),
        ("job_run", {"name": "secret"}),
        ("message", {"text": "for this chat", "to": "telegram:222", "sessionKey": "agent:main:direct:ana"}),
        ("tasks_cancel", {"id": own}),
    ]
    await tell(chat, ME, ME, do(*(["tool", *call] for call in calls), ["say", "done"]))
    await chat.wait_for_post(ME, "done", 60)
    answers = agents.heard("tool")
    assert [answer["is_error"] for answer in answers] == [False, False, True, True, True, True, False, False]
    assert [[task["taskId"] for task in json.loads(answer["result"])["tasks"]] for answer in answers[:2]] == [[own]] * 2
    assert ({post.address for post in chat.posts}, [task["status"] for task in await home.tasks()]) == (
        {ME},
        ["cancelled", "queued"],
    )


async def test_a_persistent_session_takes_its_threads_messages_until_it_is_released(home, agents, fakes):
    fake, thread, me = fakes["discord"], "discord:channel:201", "discord:user:55"
    await agents.serve(fake)
    await tell(
        fake,
        thread,
        me,
        do(["tool", "sessions_spawn", {"task": "Begin", "runtime": "acp", "agent": "codex", "mode": "session"}]),
    )
    await fake.wait_for_post(thread, "✅ Begin", 60)
    await tell(fake, thread, me, "", mention=False)
    await fake.wait_for_post(thread, "Mention me")
    await tell(fake, thread, me, "go on", mention=False)
    _, begun, went_on = await agents.have_heard(3)
    assert (went_on["session"], went_on["pid"]) == (begun["session"], begun["pid"])
    assert "no longer bound" in (await fake.command(thread, me, "release")).text
    await until(lambda: begun["pid"] not in [process.pid for process in home.processes()], 40)


@pytest.mark.parametrize(
    "on_waking",
    [
        [["say", "Here they are."]],
        [["tool", "message", {"text": "Here they are.", "files": ["a.png"]}], ["say", "NO_REPLY"]],
        [["crash"]],
    ],
    ids=["reply", "message", "crash"],
)
async def test_each_generated_file_arrives_once_whatever_the_agent_does(home, agents, chat, on_waking):
    command = (
        f'until [ -e {agents.folder}/go ]; do sleep 0.05; done; printf %s "$TASKBELL_ARG_PROMPT" > a.png; cat > b.png'
    )
    await agents.serve(chat, media={"image": {"command": command}})
    agents.on("heartbeat", *on_waking)
    calls = [{"prompt": "a $(cat)"}, {"prompt": "a $(cat)"}, {"prompt": "a dog"}, {"action": "status"}]
    await tell(chat, ME, ME, do(*(["tool", "image_generate", call] for call in calls)))
    first, again, other, status = (json.loads(call["result"]) for call in await agents.have_heard(4, "tool"))
    assert (again["taskId"], again["duplicate"], len(status["tasks"])) == (first["taskId"], True, 2)
    await home.post(f"/v1/tasks/{other['taskId']}/cancel")
    agents.let_go()
    await until(lambda: sum(bool(post.file) for post in chat.posts) == 2, 60)
    await tell(chat, ME, ME, "thanks")
    await chat.wait_for_post(ME, "chat reply", 60)
    assert [post.file for post in chat.posts if post.file] == [("a.png", b"a $(cat)"), ("b.png", b"a $(cat)")]
    (told,) = [post for post in chat.posts if first["taskId"] in post.text and not post.file]
    assert ("Here they are." in told.text) == (on_waking != [["crash"]])


async def test_a_plain_run_calls_no_model_and_a_reply_to_it_gives_its_output(home, agents, fake, places):
    await agents.serve(fake)
    await tell(fake, places.me, places.me, "hello")
    await fake.wait_for_post(places.me, "chat reply", 60)
    await home.cli("run", "--label", "Payroll", "--", "sh", "-c", "echo ana earns $((6 * 7))")
    notice = await fake.wait_for_post(places.me, "ana earns 42")
    await home.task_where(deliveryStatus="delivered")
    await tell(fake, places.me, places.me, "any news?")
    await tell(fake, places.me, places.me, "explain this", reply_to=notice)
    prompts = [record["prompt"] for record in await agents.have_heard(3)]
    known = {prompt.splitlines()[-1]: ("Payroll" in prompt, "earns 42" in prompt) for prompt in prompts}
    assert known == {"hello": (False, False), "any news?": (True, False), "explain this": (True, True)}


async def test_a_long_diff_comes_as_a_file(home, agents, chat):
    await agents.serve(chat)
    agents.on("chat", ["edit", "/shop/a.py", "old\n", "".join(f"line {number}\n" for number in range(900))])
    await tell(chat, ME, ME, "rewrite it")
    assert "-old" in (await chat.wait_for_post(ME, "/shop/a.py", 60)).text
    (whole,) = await until(lambda: [post.file[1] for post in chat.posts if post.file])
    assert whole.endswith(b"+line 899\n")
