"""Managed flows of a Python program, against the real service."""

import pytest

import taskbell_client
from tests.fakes.waiting import until
from tests.support.home import finished
from tests.support.programs import said, start


async def flow_where(home, flow_id, **wanted):
    async def matching():
        flow = (await home.api.get(f"/v1/flows/{flow_id}")).json()
        return wanted.items() <= flow.items() and flow

    return await until(matching)


async def test_an_update_is_applied_again_on_what_another_writer_left(served):
    source = """
        calls = []

        def count(state):
            calls.append(state)
            if len(calls) == 2:  # The first call is for the program's own view, and this one is about to be sent.
                print(f.id)
                input()
            return {"count": state.get("count", 0) + 1}

        with tb.flow("Count", patience=60) as f:
            f.update(count, step="counting")
            print(f.state)
    """
    program = await start(served, source)
    flow = await flow_where(served, await said(program))
    rival = {"expectedRevision": flow["revision"], "stateJson": {"count": 10, "by": "rival"}}
    assert (await served.api.patch(f"/v1/flows/{flow['flowId']}", json=rival)).status_code == 200
    assert (await finished(program, b"\n")).out == "{'count': 11, 'by': 'rival'}\n"
    await flow_where(served, flow["flowId"], status="succeeded", stateJson={"count": 11, "by": "rival"})


async def test_an_update_whose_answer_was_lost_is_not_applied_twice(served):
    source = """
        from taskbell_client.http_transport import HttpTransport
        from taskbell_client.transport import Unreachable

        def unanswered(*arguments):
            HttpTransport.patch_flow = answered
            answered(*arguments)
            raise Unreachable("The connection was lost.")

        answered, HttpTransport.patch_flow = HttpTransport.patch_flow, unanswered
        with tb.flow("Count", patience=60) as f:
            f.update(lambda state: {"count": state.get("count", 0) + 1})
        print(f.id)
    """
    result = await finished(await start(served, source))
    assert (await flow_where(served, result.out.strip(), status="succeeded"))["stateJson"] == {"count": 1}


async def test_a_killed_program_takes_its_flow_up_again_and_waits_for_a_signal(served):
    source = """
        with tb.flow("Release", key="1.4", patience=60) as f:
            if not f.state.get("built"):
                with f.task("Build"):
                    pass
                f.update({"built": True})
                os._exit(9)
            try:
                f.wait_for("never", timeout=0)
            except TimeoutError:
                print(f.id)
            f.summary = f.wait_for("go")["by"]
    """
    assert (await finished(await start(served, source))).code == 9
    program = await start(served, source)
    flow_id = await said(program)
    await flow_where(served, flow_id, status="waiting", waitJson={"event": "go"})
    await served.post(f"/v1/flows/{flow_id}/signal", event="go", payload={"by": "ana"})
    assert (await finished(program)).err == ""
    flow = await flow_where(served, flow_id, status="succeeded", summary="ana")
    assert [(task["task"], task["status"]) for task in flow["tasks"]] == [("Build", "succeeded")]


async def test_a_signal_that_comes_while_the_program_is_dead_is_returned_until_it_goes_on(served):
    source = """
        with tb.flow("Release", key="1.4", patience=60) as f:
            f.update(step="Approval")
            print(f.id)
            try:
                print(f.wait_for("go", timeout={timeout}))
            except TimeoutError:
                print("none")
            {then}
            os._exit(9)
    """

    async def gets(then=""):
        return (await finished(await start(served, source.format(timeout=0, then=then)))).out.split()[1]

    program = await start(served, source.format(timeout=None, then=""))
    flow_id = await said(program)
    await flow_where(served, flow_id, status="waiting")
    program.kill()
    await program.wait()
    await served.post(f"/v1/flows/{flow_id}/signal", event="go", payload="ana")
    assert [await gets(), await gets("f.update({'approved': True})"), await gets()] == ["ana", "ana", "none"]


@pytest.mark.parametrize("mishap", ["the wait times out as it comes", "the answer is lost"])
async def test_each_signal_is_returned_once(served, mishap):
    source = f"""
        from taskbell_client.http_transport import HttpTransport
        from taskbell_client.transport import Unreachable

        def with_a_mishap(transport, flow_id, body):
            HttpTransport.patch_flow = patch
            answer = patch(transport, flow_id, body)
            for payload in (1, 1, 2):
                transport._send("POST", f"/v1/flows/{{flow_id}}/signal", {{"event": "go", "payload": payload}}, {{}})
            if {mishap == "the answer is lost"}:
                raise Unreachable("The connection was lost.")
            return answer

        with tb.flow("Release", patience=60) as f:
            f.update(step="Approval")
            patch, HttpTransport.patch_flow = HttpTransport.patch_flow, with_a_mishap
            got = []
            while 2 not in got:
                try:
                    got.append(f.wait_for("go", timeout={None if mishap == "the answer is lost" else 0}))
                except TimeoutError:
                    pass
            print(got)
    """
    assert (await finished(await start(served, source))).out == "[1, 1, 2]\n"


async def test_a_wait_that_someone_else_clears_is_not_answered_with_an_old_signal(served):
    source = """
        with tb.flow("Release", patience=60) as f:
            print(f.id)
            print(f.wait_for("go"))
            print(f.wait_for("go"))
    """
    program = await start(served, source)
    flow_id = await said(program)
    await served.post(f"/v1/flows/{flow_id}/signal", event="go", payload="first")
    assert await said(program) == "first"
    flow = await flow_where(served, flow_id, status="waiting")
    await served.api.patch(f"/v1/flows/{flow_id}", json={"expectedRevision": flow["revision"], "status": "running"})
    await served.post(f"/v1/flows/{flow_id}/signal", event="go", payload="second")
    assert await said(program) == "second"


async def test_cancelling_a_flow_interrupts_its_coroutine(served):
    source = """
        async def main():
            try:
                async with tb.flow("Release", patience=60) as f, f.task("Build"):
                    print(f.id)
                    await asyncio.Event().wait()
            except tb.Cancelled as stop:
                print(stop.status, asyncio.current_task().cancelling())

        asyncio.run(main())
    """
    program = await start(served, source)
    flow_id = await said(program)
    await served.task_where(parentFlowId=flow_id, status="running")
    await served.post(f"/v1/flows/{flow_id}/cancel")
    result = await finished(program)
    assert (result.out, result.err) == ("cancelled 0\n", "")


@pytest.mark.parametrize(
    "error",
    [
        lambda: taskbell_client.task(" "),
        lambda: taskbell_client.task("Build", notify="always"),
        lambda: taskbell_client.task("Build", timeout=0),
        lambda: taskbell_client.task("Build", patience=None),
        lambda: taskbell_client.task("Build", patience=float("inf")),
        lambda: taskbell_client.flow("Release", patience=-1),
        lambda: taskbell_client.flow("Release").wait_for("go", timeout=float("inf")),
        lambda: taskbell_client.flow("Release").update({"loss": float("nan")}),
        lambda: taskbell_client.flow("Release").update({"text": "x" * 300_000}),
    ],
)
def test_what_the_service_would_refuse_for_ever_is_raised_at_once(error):
    with pytest.raises(ValueError):
        error()
