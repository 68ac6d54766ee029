import random
import signal
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.e2e.test_flows import flow_where, start
from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.home import is_gone

FAN_OUT = """steps:
  - {id: list, run: 'echo "[$(seq -s, 50)]"'}
  - id: each
    for_each: $list.json
    concurrency: 6
    steps: [{id: work, run: 'echo $item.json | tee -a runs'}]
  - {id: count, run: 'grep -o work | wc -l', stdin: $each.json}
"""


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_kills_all_through_a_fan_out_run_each_item_once(home, store):
    runs = home.path / "runs"
    runs.touch()
    with ExitStack() as stack:
        home.configure(**{"database": stack.enter_context(postgres.scratch_database())} if store == "postgres" else {})
        await home.serve()
        flow_id = await start(home, FAN_OUT)
        for done in sorted(random.Random(store).sample(range(50), 3)):
            await until(lambda done=done: len(runs.read_text().split()) >= done, 120)
            await home.stop(signal.SIGKILL)
            await home.serve()
        await until(lambda: len(runs.read_text().split()) >= 50, 120)
        flow = await flow_where(home, flow_id, status="succeeded")
        await home.stop()
    assert Counter(runs.read_text().split()) == Counter(map(str, range(1, 51)))
    assert (flow["summary"].strip(), len(flow["tasks"]), flow["steps"][1]["items"]) == ("50", 52, {"succeeded": 50})


async def test_cancel_stops_the_process_of_every_branch(home):
    await home.serve()
    flow_id = await start(
        home,
        """steps:
          - id: both
            parallel:
              branches:
                - {id: a, run: 'echo $$ > a; sleep 600'}
                - {id: e, for_each: [b, c, d], concurrency: 2, steps: [{id: s, run: 'echo $$ > $item.json; sleep 600'}]}
          - {id: tidy, run: touch tidied, always: true}""",
    )
    pids = [await home.pid_in(name) for name in "abc"]
    flow = await home.post(f"/v1/flows/{flow_id}/cancel")
    await until(lambda: all(map(is_gone, pids)), 60)
    assert [task["status"] for task in flow["tasks"]] == ["cancelled"] * 3
    assert [step["status"] for step in flow["steps"]] == ["cancelled", "not_run"]


async def test_waiting_names_a_loop_once_and_not_its_items(home):
    await home.serve()
    (home.path / "flow.yaml").write_text("steps: [{id: each, for_each: [a, b, c], steps: [{id: s, run: sleep 0.5}]}]")
    result = await home.cli("tasks", "flow", "run", "flow.yaml", "--wait")
    assert (result.code, [line for line in result.err.splitlines() if "each" in line]) == (0, ["taskbell: each"])
