"""All SQL is in `ledger/`, and `bot/` reaches the database only through the ledger's operations."""

import ast
import re
from pathlib import Path

import pytest

from ledger.transaction import Tx

ROOT = Path(__file__).parents[1]
RAW_METHODS = {name for name, value in vars(Tx).items() if callable(value) and not name.startswith("_")}
DRIVERS = re.compile(r"(ledger\.store|sqlite3|aiosqlite|asyncpg|sqlalchemy)\b")
SQL = re.compile(
    r"\b(SELECT |INSERT INTO|UPDATE \w+ SET|DELETE FROM|ORDER BY|IS (NOT )?NULL|PRAGMA )|\w (=|<>|<|>|IN) :[a-z]"
)


def is_breach(node):
    match node:
        case ast.Constant(str(text)):
            return SQL.search(text)
        case ast.Import(names):
            return any(DRIVERS.match(each.name) for each in names)
        case ast.ImportFrom(module, names):
            return any(DRIVERS.match(f"{module}.{each.name}") for each in names) or (
                (module or "").startswith("ledger") and any(each.name == "select" for each in names)
            )
        case ast.Attribute(owner, name):
            owner = ast.unparse(owner)
            return (
                (name == "store" and owner.endswith("ledger"))
                or (name == "select" and owner != "select" and "selector" not in owner)
                or (name in RAW_METHODS and re.search(r"(\b|_)tx$", owner))
            )
    return False


def breaches(source):
    return [f"line {node.lineno}: {ast.unparse(node)}" for node in ast.walk(ast.parse(source)) if is_breach(node)]


def test_bot_has_no_sql_and_never_touches_the_store():
    found = {str(path.relative_to(ROOT)): breaches(path.read_text()) for path in (ROOT / "bot").rglob("*.py")}
    assert len(found) > 50
    assert {path: lines for path, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    "source",
    [
        "query = 'SELECT 1'",
        "condition = f'{ACTIVE} AND source_id = :key'",
        "tasks.select(tx, 'launched')",
        "ledger.read(jobs.select, condition)",
        "from ledger.tasks.records import select",
        "tx.update('agent_sessions', where, node=None)",
        "self._tx.rows(query)",
        "self._ledger.store.changes()",
        "from ledger.store.backup import back_up",
        "from ledger import store",
        "import sqlite3",
    ],
)
def test_the_check_finds_each_kind_of_breach(source):
    assert breaches(source)


def test_the_check_passes_what_only_looks_alike():
    assert breaches("select.select([0], [], []); tx.scrub('Select one: a, b'); file_transfers.store(ledger)") == []
