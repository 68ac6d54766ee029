import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


async def table_of(home, *arguments):
    result = await home.cli("-P", "-m", *arguments, program=sys.executable, env={"PYTHONPATH": str(ROOT)})
    assert result.code == 0, result.err
    return [line.split(" | ") for line in result.out.splitlines() if line.startswith("| ")][1:]


@pytest.mark.parametrize(
    ("rows", "figures"),
    [
        ("lifecycles http pings send commands output", 12),
        ("idle board cli sweep page launch", 16),
        ("start draining pruning", 3),
        ("postgres nodes", 4),
    ],
)
async def test_each_row_gives_its_ratios_at_a_tiny_size(new_home, rows, figures):
    table = await table_of(new_home, "benchmarks", "--scale", 0.001, *rows.split())
    assert [float(ratio) >= 0 for _, _, _, ratio, _ in table] == [True] * figures


async def test_the_soak_samples_a_working_service(new_home):
    table = await table_of(new_home, "benchmarks.soak", "--minutes", 0.05)
    assert int(table[-1][1]) > 0
