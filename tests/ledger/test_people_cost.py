"""A change of people reads only what concerns them, however long the history is."""

import sqlite3
from contextlib import closing

import pytest

from benchmarks import history
from tests.ledger.test_flat_cost import steps_by_statement
from tests.support.ledgers import ANA, ME, person

BEN = person("ben", "telegram:333", "slack:user:U3", "discord:user:77")
MORE = """
UPDATE task_runs SET origin_channel = 'telegram', origin_to = '111';
UPDATE flow_runs SET origin_channel = 'telegram', origin_to = '111';
INSERT INTO task_delivery_state (ref, task_id, card_address) SELECT task_id, task_id, 'telegram:111' FROM task_runs;
"""


@pytest.fixture(scope="module")
def ledgers(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("people") / "ledger.sqlite" for _ in range(2)]
    for path, tasks in zip(paths, (500, 5000), strict=True):
        history.fill(path, tasks)
        with closing(sqlite3.connect(path)) as database:
            database.executescript(MORE)
    return paths


@pytest.mark.parametrize(
    "changes",
    [[(ME, ANA, BEN), (ME, ANA)], [(ME, person("anna", *map(str, ANA.ids), "telegram:444")), (ME, ANA)]],
    ids=["someone comes and goes", "someone has another name and id"],
)
async def test_ten_times_the_history_takes_no_more_steps(changes, ledgers, monkeypatch):
    async def change(ledger):
        for persons in changes:
            await ledger.set_people(*persons)

    small, large = [await steps_by_statement(path, change, monkeypatch) for path in ledgers]
    assert small.total() > 0
    assert {sql: (small[sql], steps) for sql, steps in large.items() if steps > small[sql] + 500} == {}
