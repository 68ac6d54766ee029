import pytest

from tests.chaos.nodes import run_on_nodes
from tests.chaos.run import Chaos
from tests.support.nodes import homes_in


@pytest.mark.timeout(400)
async def test_a_short_chaos_run(home, fakes):
    report = await Chaos([home], fakes, seed=1, tasks=150, rounds=4).run(timing={"send_timeout": "4s"})
    assert report.kept_the_promise, str(report)
    assert report.faults.total() > 0
    kinds = "Digests", "Files", "Live cards", "Questions", "Sent messages", "Alerts"
    assert all(report.seen[kind] for kind in kinds), str(report)


@pytest.mark.timeout(400)
async def test_a_short_chaos_run_on_three_nodes(tmp_path, fakes):
    async with homes_in(tmp_path, 3) as homes:
        report = await run_on_nodes(homes, fakes, 1, 100, 3, timing={"send_timeout": "4s"})
    assert report.kept_the_promise, str(report)
    assert report.blows == {"Kills": 1, "Freezes": 1, "Database crashes": 1}
