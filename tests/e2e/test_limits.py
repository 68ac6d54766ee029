"""The limits of docs/limits.md, each one step past its value, on processes with a cap on memory and time."""

import json
import resource

import pytest

from tests.fakes.waiting import until
from tests.support.agents import SCRIPTED, do
from tests.support.home import PEOPLE

KIB, MIB = 1024, 1024 * 1024
ME = "discord:user:55"  # Discord's slash commands are answered with no pause between them.


def cap():
    """Jobs and agents inherit both."""
    resource.setrlimit(resource.RLIMIT_DATA, (700 * MIB, 700 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.fixture
def chat(fakes):
    return fakes["discord"]


@pytest.fixture
def serve(home, chat):
    async def start(**settings):
        home.configure(chat, **PEOPLE, **settings)
        await home.serve(preexec_fn=cap)
        await chat.connected()

    yield start
    home.check_log()


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def refused(answer, status, words):
    assert (answer.status_code, words in answer.text) == (status, True), answer.text[:300]


async def test_the_api_takes_each_limit_and_refuses_one_more(home, serve):
    await serve()
    api = home.api

    body = b'{"task": "padded"}'.ljust(MIB)
    assert (await api.post("/v1/tasks", content=body)).status_code == 201
    refused(await api.post("/v1/tasks", content=body + b" "), 413, "1 MiB")

    await home.create("x" * 256 * KIB)
    refused(await api.post("/v1/tasks", json={"task": "x" * (256 * KIB + 1)}), 413, "256 KiB")
    await home.create(runId="r" * 255)
    refused(await api.post("/v1/tasks", json={"task": "x", "runId": "r" * 256}), 400, "255")
    refused(await api.get("/v1/tasks", params={"limit": 501}), 400, "500")

    parent = await home.create()
    for _ in range(31):
        parent = await home.create(parentTaskId=parent)
    refused(await api.post("/v1/tasks", json={"task": "x", "parentTaskId": parent}), 413, "32 deep")

    task = f"/v1/tasks/{await home.create()}"
    assert (await home.post(f"{task}/progress", text="p" * 301))["progressSummary"] == "p" * 299 + "…"
    assert (await api.put(f"{task}/files/0", content=bytes(50 * MIB))).is_success
    refused(await api.put(f"{task}/files/large", content=bytes(50 * MIB + 1)), 413, "50 MiB")
    for name in range(1, 50):
        assert (await api.put(f"{task}/files/{name}", content=b"x")).is_success
    refused(await api.put(f"{task}/files/50", content=b"x"), 413, "50")
    ended = await home.post(f"{task}/finish", status="succeeded", summary="s" * (256 * KIB + 1))
    assert (len(ended["terminalSummary"]), ended["terminalSummary"][-1]) == (256 * KIB, "…")

    flow = {"goal": "Import", "controllerId": "importer"}
    await home.post("/v1/flows", **flow, stateJson=nested(63))
    refused(await api.post("/v1/flows", json=flow | {"stateJson": nested(64)}), 413, "64 levels")
    refused(await api.post("/v1/flows", json=flow | {"stateJson": "x" * (256 * KIB - 1)}), 413, "256 KiB")
    flow_id = (await home.post("/v1/flows", **flow, stateJson="x" * (256 * KIB - 2)))["flowId"]
    for number in range(100):
        await home.post(f"/v1/flows/{flow_id}/signal", event=f"e{number}")
    refused(await api.post(f"/v1/flows/{flow_id}/signal", json={"event": "late"}), 413, "100 signals")


async def test_a_token_past_its_settings_is_refused_and_can_still_finish(home, serve):
    await serve(limits={"token_storage_mib": 1, "token_calls_per_second": 1})
    token = (await home.cli("tokens", "add", "ci", "--json", preexec_fn=cap)).json["token"]
    home.api.headers["Authorization"] = f"Bearer {token}"
    task = f"/v1/tasks/{await home.create()}"
    refused(await home.api.put(f"{task}/files/f", content=bytes(MIB + 1)), 413, "token_storage_mib")

    async def refusal():
        answer = await home.api.post(f"{task}/progress", json={"text": "busy"})
        return not answer.is_success and answer

    answer = await until(refusal)
    refused(answer, 429, "token_calls_per_second")
    assert int(answer.headers["Retry-After"]) >= 1
    assert (await home.post(f"{task}/finish", status="succeeded"))["status"] == "succeeded"


def step_file(step=None, **keys):
    return json.dumps({"steps": [{"id": "a", "run": "true"} | (step or {})]} | keys)


def agent_step(schema):
    return step_file(steps=[{"id": "a", "agent": "main", "prompt": "Count", "schema": schema}])


STEP_FILES = {
    "size": (step_file().ljust(MIB + 1), "1 MiB"),
    "aliases": (f"a: &a {'x' * 64 * KIB}\nb: [{'*a, ' * 15}]", "aliases expanded"),
    "levels": (json.dumps({"steps": nested(64)}), "64 levels"),
    "steps": (step_file(steps=[{"id": f"s{n}", "run": "true"} for n in range(501)]), "500"),
    "command": (step_file({"run": "x" * 100_001}), "100,000 bytes"),
    "shell": (step_file({"run": "$(" * 201 + "echo ${v}" + ")" * 201}, args={"v": {"default": "1"}}), "200 levels"),
    "attempts": (step_file({"retry": {"max": 101}}), "100"),
    "arguments": (step_file(args={f"a{n}": {"default": "1"} for n in range(201)}), "200"),
    "values": (step_file(args={"v": {"default": "x" * (16 * KIB + 1)}}), "16 KiB"),
    "filled": (step_file({"stdin": "${v}" * 65}, args={"v": {"default": "x" * 16 * KIB}}), "1 MiB"),
    "variables": (step_file(env={f"V{n}": "1" for n in range(501)}), "500 variables"),
    "variable": (step_file(env={"V": "x" * 100_001}), "100,000"),
    "secrets": (step_file(env={"API_TOKEN": "\n".join(f"line-{n:08}" for n in range(1001))}), "1,000 lines"),
    "secret_size": (step_file(env={"API_TOKEN": "a1" * 32 * KIB, "DB_PASSWORD": "b2" * 32 * KIB + "c"}), "128 KiB"),
    "folder": (step_file(cwd="d" * 4097), "4,096"),
    "schema_size": (agent_step({"description": "x" * 64 * KIB}), "64 KiB"),
    "schema_values": (agent_step({"enum": list(range(2000))}), "2,000 values"),
}


async def test_a_step_file_past_a_limit_is_refused_before_any_step_runs(home, serve, chat):
    for name, (text, _) in STEP_FILES.items():
        (home.state / f"{name}.yaml").write_text(text)
    await serve(jobs={name: {"flow": f"{name}.yaml"} for name in STEP_FILES}, agents={"main": {"command": SCRIPTED}})
    answers = {name: (await chat.command(ME, ME, f"run {name}")).text for name in STEP_FILES}
    assert {name: text for name, text in answers.items() if STEP_FILES[name][1] not in text} == {}
    assert await home.tasks() == []


async def test_jobs_queue_past_the_machines_cap_and_are_refused_past_their_own(home, serve, chat):
    slow = {"command": "true", "params": {"words": {"pattern": "(a|aa)+"}}}
    jobs = {"hold": {"command": "sleep 600"}, "next": {"command": "true"}, "slow": slow}
    await serve(jobs=jobs, limits={"commands": 1})
    assert "too long" in (await chat.command(ME, ME, f"run slow words={'a' * 100}!")).text
    assert "200 parameters" in (await chat.command(ME, ME, "run slow " + " ".join(f"p{n}=1" for n in range(201)))).text

    await chat.command(ME, ME, "run hold")
    await home.task_where(status="running", timeout=60)
    await chat.command(ME, ME, "run next")
    for _ in range(100):
        await chat.command(ME, ME, "run hold")
    assert "100 runs" in (await chat.command(ME, ME, "run hold")).text
    assert sorted(task["status"] for task in await home.tasks()) == ["queued"] * 101 + ["running"]


async def test_an_agent_is_refused_a_sixth_child_and_its_chat_a_21st_waiting_message(home, serve, chat, agents):
    main = {"command": SCRIPTED, "cwd": str(agents.folder)}
    await serve(agents={"main": main})
    spawn = ["tool", "sessions_spawn", {"task": do(["wait_for", "go"])}]
    agents.on("chat", *[spawn] * 6, ["wait_for", "go"])
    await chat.say(ME, ME, "Share out the work")
    calls = await agents.have_heard(6, "tool")
    assert [call["is_error"] for call in calls] == [False] * 5 + [True], calls
    assert "5 active children" in calls[5]["result"]
    for number in range(21):
        await chat.say(ME, ME, f"Message {number}")
    await chat.wait_for_post(ME, "20 messages are already waiting", 60)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("#" * (MIB + 1), "1 MiB"),
        ('[jobs.a]\ncommand = "true"\ntimeout = "3650d1s"', "ten years"),
        ('[jobs.a]\ncommand = "true"\nparams.v.pattern = "x{50001}"', "50,000"),
        ('[jobs.a]\ncommand = "true"\nconcurrency = 1001', "1000"),
    ],
    ids=["size", "duration", "pattern", "concurrency"],
)
async def test_settings_past_a_limit_are_refused(home, settings, words):
    (home.state / "taskbell.toml").write_text(settings)
    (await home.cli("serve", preexec_fn=cap)).refused(2, words)


async def test_a_run_past_its_limits_says_what_it_left_out(home):
    script = "seq 21; for n in $(seq 51); do echo $n > part$n; done; truncate -s $((50 * 1024 * 1024 + 1)) large"
    ran = await home.cli("run", "--attach", "large", "--attach", "part*", "--", "sh", "-c", script, preexec_fn=cap)
    assert ran.code == 0, ran.err
    (task,) = await home.tasks()
    summary = task["terminalSummary"]
    assert [words for words in ("cut. The rest", "17\n18\n19\n20\n21", "large", "50 MiB") if words not in summary] == []
    assert len((await home.show(task["taskId"]))["files"]) == 50 + 1  # And the log.
