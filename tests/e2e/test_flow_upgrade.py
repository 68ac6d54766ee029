"""Flows that a release left at each kind of step go on under the present code."""

from contextlib import ExitStack

import pytest

from tests.e2e.test_flows import flow_where
from tests.e2e.test_upgrade import released  # noqa: F401
from tests.support import postgres

FLOW = """steps:
  - {id: first, run: 'echo %(name)s >> runs; echo ''{"a": 1}'''}
  - {id: off, run: x, when: false}
  - {id: middle, %(step)s}
  - {id: last, run: cat, stdin: $first.json, when: $off.skipped}
"""
LEFT_AS = {
    "event": ("wait: {event: green, timeout: 1h}", "waiting"),
    "approval": ("run: echo plan, approval: Ship it", "waiting"),
    "running": ("run: 'until [ -e go ]; do sleep 0.05; done'", "running"),
    "failed": ("run: test -e go", "failed"),
}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_released_flow_goes_on_from_where_it_was(new_home, released, store):  # noqa: F811
    home, flows = new_home, {}
    with ExitStack() as stack:
        home.configure(**{"database": stack.enter_context(postgres.scratch_database())} if store == "postgres" else {})
        await home.serve(env=released)
        for name, (step, status) in LEFT_AS.items():
            (home.path / "flow.yaml").write_text(FLOW % {"name": name, "step": step})
            flow_id = (await home.cli("tasks", "flow", "run", "flow.yaml", "--json", env=released)).json["flowId"]
            flows[name] = await flow_where(home, flow_id, status=status, currentStep="middle")
        await home.stop()

        await home.serve()
        for before in flows.values():
            after = await flow_where(home, before["flowId"], status=before["status"])
            last = "not_run" if before["status"] == "failed" else "pending"
            assert [step["status"] for step in after["steps"]] == ["succeeded", "skipped", before["status"], last]
            assert after.get("waitJson", {}).items() >= before.get("waitJson", {}).items()
        (home.path / "go").touch()
        await home.post(f"/v1/flows/{flows['event']['flowId']}/signal", event="green")
        assert "was approved" in (await home.cli("tasks", "flow", "approve", flows["approval"]["flowId"])).out
        assert "as it was stored" in (await home.cli("tasks", "flow", "retry", flows["failed"]["flowId"])).out
        for before in flows.values():
            await flow_where(home, before["flowId"], status="succeeded", summary='{"a": 1}')
        await home.stop()
    assert (home.path / "runs").read_text().split() == list(LEFT_AS)
