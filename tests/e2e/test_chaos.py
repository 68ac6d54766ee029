import pytest

from tests.chaos import Chaos


@pytest.mark.timeout(400)
async def test_a_short_chaos_run(home, fakes):
    report = await Chaos(home, fakes, seed=1, tasks=150, kills=4).run(timing={"send_timeout": "4s"})
    assert report.kept_the_promise, str(report)
    assert report.faults.total() > 0
