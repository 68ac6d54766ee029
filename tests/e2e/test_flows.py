import hashlib
import signal
from pathlib import Path

from bot.web import responses
from tests.fakes.waiting import until
from tests.support.home import PEOPLE, is_gone

EXAMPLES = Path(__file__).parents[2] / "config" / "flows"
ME = "telegram:111"
RELEASE = """
name: Release
steps:
  - {id: build, run: echo shop-1.4}
  - {id: review, run: 'echo "About to ship $(cat)"', stdin: $build.stdout, approval: {approvers: [ana]}}
  - {id: ship, run: 'echo "Shipped $(cat)"', stdin: $build.stdout, when: $review.approved}
"""


async def start(home, text, *options):
    (home.path / "flow.yaml").write_text(text)
    return (await home.cli("tasks", "flow", "run", "flow.yaml", "--json", *options)).json["flowId"]


async def flow_where(home, flow_id, **wanted):
    async def matching():
        flow = (await home.api.get(f"/v1/flows/{flow_id}")).json()
        return flow if wanted.items() <= flow.items() else None

    return await until(matching, 40)


async def test_an_approval_by_button_with_one_live_card_and_one_result(bot, fake, places):
    flow_id = await start(bot, RELEASE, "--to", places.thread)
    question = await fake.wait_for_post(places.thread, "About to ship shop-1.4", 40)
    assert (list(question.buttons), question.pings) == (["Approve", "Reject"], [places.ana.rpartition(":")[2]])
    assert flow_id in (await fake.command(places.thread, places.me)).text
    show = question.buttons["Approve"].replace("approve", "show")
    assert flow_id in (await fake.command(places.thread, places.me, show)).text
    assert "There is no task" in (await fake.command(places.other_chat, places.me, show)).text
    await bot.stop(signal.SIGKILL)
    await bot.serve()
    assert "Only ana can decide" in (await fake.press(question, "Approve", places.me)).text
    assert await fake.press(question, "Approve", places.ana) is question
    assert ("approved by ana" in question.text, question.buttons) == (True, {})
    assert "already settled" in (await fake.command(places.thread, places.ana, f"reject {flow_id}")).text
    result = await fake.wait_for_post(places.thread, "Shipped shop-1.4", 40)
    await until(lambda: any("✅ ship" in post.text for post in fake.posts if not post.is_reply))
    assert len([post for post in fake.posts if not post.is_reply and "may be a repeat" not in post.text]) == 3
    assert "review: approved by ana" in (await fake.press(result, "Details", places.me)).text


async def test_a_forms_value_with_spaces_is_taken_as_the_shell_gives_it(home):
    form = "{prompt: Why, responseSchema: {properties: {note: {type: string}, n: {type: integer, maximum: 9}}}}"
    flow_id = await start(home, f"steps: [{{id: f, input: {form}}}, {{id: g, approval: 'Say $f.response.note'}}]")
    (await home.cli("tasks", "flow", "answer", flow_id, "n=10")).refused(2, "n must be at most 9.")
    assert (await home.cli("tasks", "flow", "answer", flow_id, "note=it's a=b")).code == 0
    assert "Say it's a=b" in (await home.cli("tasks", "flow", "show", flow_id)).out


async def test_a_typed_rejection_cancels_a_flow_that_a_job_started(home, fakes):
    fake = fakes["slack"]
    (home.state / "release.yaml").write_text(RELEASE)
    home.configure(fake, jobs={"release": {"flow": "release.yaml"}}, **PEOPLE)
    await home.serve()
    for _ in range(2):
        await fake.command("slack:user:U1", "slack:user:U1", "run release")
    await fake.command("slack:user:U2", "slack:user:U2")
    await fake.wait_for_post("slack:user:U2", "needs approval", 40)
    second, first = (await home.api.get("/v1/flows")).json()["flows"]
    assert second["status"] == "queued"
    assert (
        "rejected by ana"
        in (await fake.command("slack:user:U2", "slack:user:U2", f"Reject {first['flowId'].upper()}")).text
    )
    await fake.wait_for_post("slack:user:U1", "Step review was rejected by ana.")
    await flow_where(home, second["flowId"], status="waiting")
    assert [task["sourceId"] for task in (await flow_where(home, first["flowId"]))["tasks"]] == ["build", "review"]


async def test_a_kill_at_any_point_runs_no_step_twice(home, telegram):
    steps = """
steps:
  - {id: before, run: 'echo before >> runs'}
  - {id: long, run: 'echo long >> runs; echo $$ > pid; until [ -e go ]; do sleep 0.05; done'}
  - {id: boundary, run: 'echo boundary >> runs; kill -9 $(cat service)'}
  - {id: event, wait: green}
  - {id: timer, wait: 3s}
  - {id: gate, approval: required}
  - {id: last, run: 'echo last >> runs; kill -9 $(cat service)'}
"""

    async def restart(kill=True):
        if kill:
            home.service.kill()
        await home.service.wait()
        await home.serve()
        (home.path / "service").write_text(str(home.service.pid))

    await home.stop()
    flow_id = await start(home, steps)
    await restart(kill=False)
    await home.pid_in("pid")
    await restart()
    (home.path / "go").touch()
    await restart(kill=False)
    await flow_where(home, flow_id, currentStep="event")
    await restart()
    await home.post(f"/v1/flows/{flow_id}/signal", event="green")
    await restart()
    await flow_where(home, flow_id, currentStep="gate")
    home.service.kill()
    assert (await home.cli("tasks", "flow", "approve", flow_id)).out == "flow › gate was approved by me.\n"
    await restart(kill=False)
    await restart(kill=False)
    await telegram.wait_for_post(ME, "succeeded", 40)
    assert (home.path / "runs").read_text().split() == ["before", "long", "boundary", "last"]
    assert (await flow_where(home, flow_id, status="succeeded"))["taskSummary"]["byStatus"]["succeeded"] == 4


async def test_a_flow_cancelled_just_before_a_crash_stays_cancelled(home, telegram):
    flow_id = await start(home, "steps: [{id: a, run: 'echo $$ > pid; sleep 600'}, {id: b, run: touch ran}]")
    pid = await home.pid_in("pid")
    await home.post(f"/v1/flows/{flow_id}/cancel")
    await home.stop(signal.SIGKILL)
    await until(lambda: is_gone(pid))
    await home.serve()
    await telegram.wait_for_post(ME, "Cancelled by the operator")
    assert [task["status"] for task in (await flow_where(home, flow_id, status="cancelled"))["tasks"]] == ["cancelled"]
    (await home.cli("tasks", "flow", "retry", flow_id)).refused(1, "is cancelled")


async def test_piped_output_is_exact_never_cut_and_never_shown(home, telegram):
    data = bytes(range(256)) * (52 * 4096) + b"\x1b[1m password=hunter2hunter2\r\n"
    (home.path / "data").write_bytes(data)
    (home.path / "flow.yaml").write_text(
        "steps: [{id: a, run: 'cat data; echo copied >&2'}, {id: b, run: sha256sum, stdin: $a.stdout}]"
    )
    flow = (await home.cli("tasks", "flow", "run", "flow.yaml", "--wait", "--json")).json
    assert flow["summary"].split()[0] == hashlib.sha256(data).hexdigest()
    first = await home.show(flow["tasks"][0]["taskId"])
    assert (first["terminalSummary"], first["files"]) == ("copied", [{"name": "log", "size": 7}])


async def test_output_that_is_no_json_blocks_the_flow_until_retry(home, telegram):
    (home.path / "out").write_text("Warning!\n{}")
    flow_id = await start(
        home,
        "args: {v: }\nsteps: [{id: a, run: cat out}, {id: b, run: 'cat; echo \"${v}\"', stdin: $a.json}]",
        "--arg",
        "v=$(id);'",
    )
    notice = await until(lambda: next((post for post in telegram.posts if "Retry" in post.buttons), None), 40)
    assert "Step a: It printed no valid JSON" in notice.text
    assert "blocked" in (await home.cli("tasks", "flow", "list", "--status", "blocked")).out
    (home.path / "out").write_text("[1]")
    await telegram.press(notice, "Retry", ME)
    await telegram.wait_for_post(ME, "[1]$(id);'", 40)
    assert "✅ b" in (await home.cli("tasks", "flow", "show", flow_id)).out


async def test_a_file_with_a_mistake_runs_no_step(home):
    (home.path / "flow.yaml").write_text("steps:\n  - {id: a, run: touch ran}\n  - {id: b, run: x, stdin: $c.json}\n")
    (await home.cli("tasks", "flow", "run", "flow.yaml")).refused(2, "flow.yaml, line 3")
    assert (await home.cli("tasks", "flow", "list", "--json")).json == {"count": 0, "status": None, "flows": []}


async def test_a_managed_flow_over_http_within_a_tokens_reach(home, telegram):
    api, token = home.api, (await home.cli("tokens", "add", "ci", "--for", "ana")).out.strip()
    ci = {"Authorization": f"Bearer {token}", "Idempotency-Key": "k"}
    theirs = (await home.post("/v1/flows", goal="Theirs", controllerId="other"))["flowId"]
    body = {"goal": "Release", "controllerId": "ci", "to": "telegram:222", "stateJson": {"n": 1}}
    assert [(await api.post("/v1/flows", json=body, headers=ci)).status_code for _ in range(2)] == [201, 200]
    (flow,) = responses.FlowPage.model_validate((await api.get("/v1/flows", headers=ci)).json()).flows
    path = f"/v1/flows/{flow.flow_id}"
    child = (await api.post("/v1/tasks", json={"task": "Build", "parentFlowId": flow.flow_id}, headers=ci)).json()
    assert (child["ownerKey"], child["requesterOrigin"]["to"]) == ("agent:main:direct:ana", "222")
    change = {"expectedRevision": 0, "status": "waiting", "currentStep": "tests", "waitJson": {"event": "green"}}
    won, stale = [await api.patch(path, json=change, headers=ci) for _ in range(2)]
    assert (won.status_code, stale.status_code, stale.json()["revision"], stale.json()["stateJson"]) == (
        200,
        409,
        1,
        {"n": 1},
    )
    assert (
        await api.patch(path, json={"expectedRevision": 1, "stateJson": "x" * 256 * 1024}, headers=ci)
    ).status_code == 413
    resumed = (await api.post(f"{path}/signal", json={"event": "green"}, headers=ci)).json()
    await api.patch(
        path, json={"expectedRevision": resumed["revision"], "status": "succeeded", "summary": "Shipped"}, headers=ci
    )
    await telegram.wait_for_post("telegram:222", "Shipped")

    del ci["Idempotency-Key"]
    for method, call, body, status in (
        ("GET", f"/v1/flows/{theirs}", None, 404),
        ("PATCH", f"/v1/flows/{theirs}", {"expectedRevision": 0}, 404),
        ("POST", "/v1/flows/agent:main:main/cancel", None, 404),
        ("POST", f"/v1/flows/{theirs}/signal", {"event": "x"}, 404),
        ("POST", "/v1/tasks", {"task": "x", "parentFlowId": theirs}, 404),
        ("POST", "/v1/flows", {"goal": "x", "controllerId": "ci", "to": ME}, 403),
        ("POST", "/v1/flows", {"goal": "x"}, 400),
    ):
        assert (await api.request(method, call, json=body, headers=ci)).status_code == status, call


async def test_the_weekly_report_example(home, telegram):
    result = await home.cli("tasks", "flow", "run", EXAMPLES / "weekly-report.yaml", "--wait")
    assert (result.code, "Delivered" in result.out) == (0, True), result
    assert "2 closed" in next((home.path / "reports").iterdir()).read_text()


async def test_the_market_brief_example(home, telegram):
    places = ["--announce", "--to", "telegram:-1", "--failure-to", "telegram:-2"]
    schedule = ["--cron", "0 7 29 2 *", "--tz", "America/New_York", "--flow", EXAMPLES / "market-brief.yaml"]
    await home.cli("cron", "add", "--name", "Market brief", *schedule, *places)
    await home.cli("cron", "run", "Market brief")
    question = await telegram.wait_for_post("telegram:-1", "Send this brief?", 60)
    assert "[STALE] Example freight" in question.text
    await telegram.press(question, "Approve", ME)
    await telegram.wait_for_post("telegram:-1", "Delivered", 40)
    brief = next((home.path / "briefs").iterdir()).read_text()
    assert [brief.count(words) for words in ("https://", "as of", "retrieved", "[STALE]")] == [3, 3, 3, 1]

    await home.cli("cron", "edit", "Market brief", "--arg", "sources=missing.json")
    await home.cli("cron", "run", "Market brief")
    assert "Preflight failed" in (await telegram.wait_for_post("telegram:-2", "Step preflight", 40)).text
