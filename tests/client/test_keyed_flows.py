"""A flow's work is not done twice, and no update is applied twice or lost, whatever happens to the service."""

import pytest

from tests.client.test_flows import flow_where
from tests.support.home import finished
from tests.support.programs import elsewhere, said, start

# `away` stands for a network that is down, and `deaf` for one that loses the answer to a patch.
NETWORK = """
        from taskbell_client.http_transport import HttpTransport
        from taskbell_client.transport import Unreachable

        away = deaf = False
        call = HttpTransport._call

        def unreliable(transport, method, *arguments):
            global away, deaf
            if away:
                raise Unreachable("The network is down.")
            answer = call(transport, method, *arguments)
            if deaf and method == "PATCH":
                away, deaf = True, False
                raise Unreachable("The connection was lost.")
            return answer

        HttpTransport._call = unreliable

        def count(state):
            return {"count": state.get("count", 0) + 1}
"""
RELEASE = """
        with tb.flow("Release", key="1.4") as f:
            if not f.state.get("built"):
                print("building")
                {before}
                f.update({{"built": True}})
                os._exit(9)
            print("publishing")
"""


async def rival_sets(home, flow_id, **state):
    flow = await flow_where(home, flow_id)
    body = {"expectedRevision": flow["revision"], "stateJson": flow.get("stateJson", {}) | state}
    assert (await home.api.patch(f"/v1/flows/{flow_id}", json=body)).status_code == 200


async def test_run_again_while_the_service_is_away_it_raises_or_waits(served):
    source = RELEASE.format(before="")
    assert (await finished(await start(served, source))).out == "building\n"
    await served.stop()

    waiting = "        from taskbell_client import flows; flows._STATE_WAIT_SECONDS = "
    hurried = await finished(await start(served, f"{waiting}0{source}"))
    assert (hurried.code, hurried.out) == (1, "")
    assert "Unavailable: The flow's state cannot be read, so its work was not begun. No service" in hurried.err
    misconfigured = await finished(await start(served, source, {"TASKBELL_URL": "taskbell"}))
    assert (misconfigured.code, misconfigured.out) == (1, "")

    program = await start(served, f"{waiting}120{source}")
    assert b"No service is running" in await program.stderr.readline()
    await served.serve()
    assert (await finished(program)).out == "publishing\n"


async def test_an_update_made_in_an_outage_outlives_a_killed_program(served):
    env = elsewhere(served, served.url, served.token)
    source = NETWORK + RELEASE.format(before="away = True")
    assert [(await finished(await start(served, source, env))).out for _ in range(2)] == ["building\n", "publishing\n"]


@pytest.mark.parametrize("comes_back", [True, False])
async def test_a_lost_answer_and_another_writer_do_not_apply_an_update_twice(served, comes_back):
    source = f"""{NETWORK}
        with tb.flow("Count", key="count", patience=60) as f:
            deaf = True
            f.update(count)
            print(f.id)
            input()
            away = {not comes_back}
    """
    program = await start(served, source)
    flow_id = await said(program)
    await flow_where(served, flow_id, stateJson={"count": 1})
    await rival_sets(served, flow_id, count=11)
    await finished(program, b"\n")
    assert (await flow_where(served, flow_id, status="succeeded"))["stateJson"] == {"count": 11}


async def test_a_flow_that_ends_in_an_outage_keeps_what_another_writer_set(served):
    source = f"""{NETWORK}
        with tb.flow("Release", key="1.4", patience=60) as f:
            away = True
            f.update(count)
            f.update({{"tries": 2}})
            f.update(lambda state: {{"shipped": True}})
            print(f.id)
            input()
    """
    program = await start(served, source)
    flow_id = await said(program)
    await rival_sets(served, flow_id, count=7, tries=1, built=True)
    await finished(program, b"\n")
    flow = await flow_where(served, flow_id, status="succeeded")
    assert flow["stateJson"] == {"count": 7, "built": True, "tries": 2, "shipped": True}
    assert flow["summary"] == "Another writer changed count meanwhile, so the state keeps that value."


async def test_a_task_begun_in_an_outage_joins_its_flow(served):
    source = f"""{NETWORK}
        away = True
        with tb.flow("Release") as f, f.task("Build"):
            away = False
            input()
    """
    program = await start(served, source)
    task = await served.task_where(task="Build")
    await finished(program, b"\n")
    await flow_where(served, task["parentFlowId"], goal="Release", status="succeeded")
