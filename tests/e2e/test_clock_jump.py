"""A real service, whose system clock the test sets."""

import pytest

from ledger.timing import DAY, HOUR, SECOND, system_clock
from tests.fakes.waiting import until

# Python loads this in every process. It moves the time of day, and leaves the clocks that never jump alone.
WRONG_CLOCK = """
import datetime, os, time

def time_ns(right=time.time_ns):
    return right() + int(os.readlink(os.environ["CLOCK_ERROR"])) * 1_000_000

class Datetime(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)

time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9
datetime.datetime = Datetime
"""


def set_error(home, error):
    (home.path / "next-error").symlink_to(str(error))
    (home.path / "next-error").replace(home.path / "error")


@pytest.mark.parametrize("error", [DAY, -DAY])
async def test_a_short_jump_ends_nothing_and_everything_goes_on(home, error):
    async def runs():
        return [task for task in await home.tasks() if task["runtime"] == "cron" and task["status"] == "succeeded"]

    async def after_more_runs():
        count = len(await runs())

        async def has_more():
            return len(await runs()) >= count + 2

        await until(has_more, 60)

    (home.path / "site").mkdir()
    (home.path / "site" / "sitecustomize.py").write_text(WRONG_CLOCK)
    set_error(home, 0)
    home.env |= {"PYTHONPATH": str(home.path / "site"), "CLOCK_ERROR": str(home.path / "error")}
    home.configure(timing={"first_sweep": "1s", "sweep_every": "1s", "keep_lost": "1s"})
    await home.serve("--console")
    await home.cli("cron", "add", "--name", "tick", "--every", "1s", "--system-event", "tick")
    work = await home.create(timeoutSeconds=HOUR / SECOND, expectEverySeconds=HOUR / SECOND)
    await after_more_runs()
    set_error(home, error)
    await after_more_runs()
    set_error(home, 0)
    await after_more_runs()

    assert (await home.api.get(f"/v1/tasks/{work}")).json()["status"] == "queued"
    assert all(abs(task["createdAt"] - system_clock()) < HOUR for task in await home.tasks())
    await home.post(f"/v1/tasks/{work}/finish", status="lost")

    async def is_pruned():
        return (await home.api.get(f"/v1/tasks/{work}")).status_code == 404

    await until(is_pruned, 60)
    assert "overdue" not in home.log
    assert "did not run" not in home.log
