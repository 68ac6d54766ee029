"""PostgreSQL takes each statement of the ledger, also those that only SQLite's tests run."""

import ast
import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import asyncpg
import pytest

from ledger.database import Ledger
from ledger.store.postgres_statements import with_names_numbered

ROOT = Path(__file__).parents[2]
TAKING_SQL = {"rows", "run", "row", "column", "value"}
SELECT = re.compile(r"(\w+\.)?select")


def statements_in(path):
    """Yield the place and text of each one that is built only of constants and of its function's simple names."""
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    for function in ast.walk(ast.parse(path.read_text())):
        if isinstance(function, ast.AsyncFunctionDef):
            names = vars(module) | dict.fromkeys(each.arg for each in ast.walk(function) if isinstance(each, ast.arg))
            names = {name: value for name, value in names.items() if value is not None}
            for node in sorted(ast.walk(function), key=lambda node: getattr(node, "lineno", 0)):
                match node:
                    case ast.Assign(targets=[ast.Name(name)], value=value):
                        names.pop(name, None)
                        if text := text_of(value, names):
                            names[name] = text
                    case ast.Call(func=ast.Attribute(ast.Name("tx"), method), args=[sql]) if method in TAKING_SQL:
                        if text := text_of(sql, names):
                            yield f"{path.relative_to(ROOT)}:{node.lineno}", text
                    case ast.Call(func=helper, args=[ast.Name("tx"), condition]) if SELECT.fullmatch(
                        ast.unparse(helper)
                    ):
                        if text := text_of(condition, names):
                            yield (
                                f"{path.relative_to(ROOT)}:{node.lineno}",
                                sql_of(eval(ast.unparse(helper), names), text),
                            )


def sql_of(select, condition):
    """Run a module's `select` as far as its statement."""
    with pytest.raises(Asked) as asked:
        select(SimpleNamespace(rows=Asked.stop), condition).send(None)
    return asked.value.args[0]


class Asked(Exception):
    @classmethod
    def stop(cls, sql, /, **params):
        raise cls(sql)


def text_of(node, names):
    if not isinstance(node, ast.Constant | ast.JoinedStr | ast.Name):
        return None
    try:
        value = eval(ast.unparse(node), dict(names))
    except (NameError, SyntaxError):
        return None
    return value if isinstance(value, str) else None


async def test_postgres_can_prepare_the_ledgers_statements(shared_postgres):
    async with Ledger(shared_postgres) as ledger:
        await ledger.read(lambda tx: tx.value("SELECT 1"))
    files = [path for path in (ROOT / "ledger").rglob("*.py") if "migrations" not in path.parts]
    statements = {place: sql for path in files for place, sql in statements_in(path)}
    assert len(statements) > 250
    connection, refused = await asyncpg.connect(shared_postgres), {}
    for place, sql in statements.items():
        try:
            await connection.prepare(with_names_numbered(sql)[0])
        except asyncpg.PostgresError as error:
            refused[place] = str(error)
    await connection.close()
    assert refused == {}
