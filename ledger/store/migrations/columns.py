"""Column and index definitions that mean the same on both stores, for the migrations after the first."""

from typing import Any

import sqlalchemy as sa
from alembic import op

# Byte order, so that a range on an id finds its prefix on both stores.
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def text(name: str, *constraints: Any, required: bool = False, **options: Any) -> sa.Column[str]:
    return sa.Column(name, _TEXT, *constraints, nullable=not required, **options)


def number(name: str, *constraints: Any, required: bool = False) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), *constraints, nullable=not required)


def counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")


def flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def index(table: str, name: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
    only = sa.text(where) if where else None
    op.create_index(f"{table}_{name}", table, list(columns), unique=unique, sqlite_where=only, postgresql_where=only)
