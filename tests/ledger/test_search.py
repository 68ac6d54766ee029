"""Search: what it matches, that its index changes no answer, and what it reads."""

import random

import pytest

from benchmarks import history
from ledger.maintenance import search_upkeep, sweep
from ledger.maintenance.copy_to_postgres import copy_to_postgres
from ledger.tasks import listing, search, search_index
from ledger.tasks.listing import Filter
from ledger.tasks.records import Status
from ledger.timing import DAY, SECOND
from tests.support.ledgers import ClockedLedger
from tests.support.postgres import scratch_database


async def titles(ledger, text, read=listing.page, limit=50, after=None):
    return [task.title for task in await ledger.read(read, Filter(text=text), limit, after)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(search_index, "BLOCK_SIZE", 8)
    monkeypatch.setattr(search_index, "ROWS_AT_ONCE", 4)
    monkeypatch.setattr(search, "_READ_IN_ORDER", 1)


async def test_words_match_in_any_order_case_and_script(ledger, small_blocks):
    wanted = {
        "deploy env=production": ["deploy production", "PRODUCTION  deploy", "duct"],
        "Jahres-Übersicht": ["übersicht", "U\u0308BERSICHT"],
        "ОТЧЁТ за май": ["май отчёт"],
        "Οδός Straße": ["ΟΔΌΣ", "STRASSE"],
        "İstanbul yedeği": ["istanbul", "YEDEĞİ"],
        "夜間バックアップ処理": ["処理", "夜"],
        "100% a_b": ["%", "a_b"],
    }
    for title in [*wanted, *["filler"] * 12]:
        await ledger.ended(title)
    for _ in ("read one by one", "indexed"):
        for title, queries in wanted.items():
            for query in queries:
                assert await titles(ledger, query) == [title], query
        assert await titles(ledger, "deploy staging") == []
        await search_upkeep.index_new_tasks(ledger, 60)
    assert await ledger.read(search_index.blocks)


async def test_the_index_gives_what_reading_every_task_gives(ledger, small_blocks):
    chance, words, running = random.Random(1), ["alpha", "Beta", "GAMMA", "δέλτα", "ok"], []
    for number in range(60):
        running.append(await ledger.started(f"{number} {' '.join(chance.sample(words, 2))}"))
        ledger.skip(chance.choice([0, SECOND]))
        if chance.random() < 0.8:
            await ledger.finish(running.pop(chance.randrange(len(running))), summary=chance.choice(words))
        if number % 17 == 0:
            await search_upkeep.index_new_tasks(ledger, 60)
    for read, time in ((listing.page, "created_at"), (listing.last_ended, "ended_at")):
        everything = await ledger.read(read, Filter(), 100)
        for query in ("alpha", "gamma beta", "ΔΈΛΤΑ ok", "ok"):
            found, after = [], None
            while page := await ledger.read(read, Filter(text=query), 7, after):
                found, after = found + page, (getattr(page[-1], time), page[-1].seq)
            assert found == [task for task in everything if search.matches(query, task.task, task.terminal_summary)]
            assert found


async def test_the_index_goes_with_its_tasks_and_hides_none_of_the_next(ledger, small_blocks):
    for _ in range(20):
        await ledger.ended("earlier")
    await search_upkeep.index_new_tasks(ledger, 60)
    await ledger.serve_for(40 * DAY)
    await sweep.sweep(ledger)
    assert await ledger.read(lambda tx: tx.value("SELECT count(*) FROM search_postings")) == 0
    for _ in range(20):
        await ledger.ended("later", status=Status.FAILED)
    assert len(await titles(ledger, "later")) == 20


async def test_ten_times_the_history_is_searched_by_reading_no_more_tasks(tmp_path, monkeypatch):
    rows_read, folded_text = [], search_index.folded_text

    def counting(row):
        rows_read[-1] += 1
        return folded_text(row)

    for tasks in (1100, 1100 + 10 * search_index.BLOCK_SIZE):
        history.fill(tmp_path / f"{tasks}.sqlite", tasks)
        async with ClockedLedger(tmp_path / f"{tasks}.sqlite") as ledger:
            await search_upkeep.index_new_tasks(ledger, 120)
            rows_read.append(0)
            with monkeypatch.context() as patch:
                patch.setattr(search_index, "folded_text", counting)
                assert await titles(ledger, "run-3779b1 export") == ["Export batch 1"]
                assert await titles(ledger, "nowhere") == await titles(ledger, "zq") == []
    assert 0 < rows_read[1] < rows_read[0] + 50


async def test_the_index_is_copied_to_postgres(sqlite_ledger, small_blocks):
    for title in ["Übersicht", *["filler"] * 12]:
        await sqlite_ledger.ended(title)
    await search_upkeep.index_new_tasks(sqlite_ledger, 60)
    await sqlite_ledger.close()
    with scratch_database() as url:
        assert (await copy_to_postgres(sqlite_ledger.database, url, lambda: None))["search_blocks"] == 1
        async with ClockedLedger(url) as ledger:
            assert await titles(ledger, "übersicht") == ["Übersicht"]
