"""Bring a database up to date with Alembic, under a lock, because several processes may start at once."""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ledger.errors import Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS
from ledger.store.sqlite import DURABLE, REBUILD

_SLOW_TO_REBUILD_BYTES = 100 * 2**20

logger = logging.getLogger(__name__)


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate_sqlite(path: Path) -> None:
    # SQLite does not wait for the lock that a change of journal mode needs, so take turns on the folder.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)) as database:
            database.executescript(f"{DURABLE}; PRAGMA journal_mode = WAL")
            if database.execute("PRAGMA auto_vacuum").fetchone() == (0,):
                if (size := path.stat().st_size) > _SLOW_TO_REBUILD_BYTES:
                    logger.warning("Upgrading the ledger (%d MiB). This is slow, but happens once.", size >> 20)
                with suppress(sqlite3.OperationalError):  # With no room or no turn for it now, the sweep does it later.
                    database.executescript(REBUILD)
            with create_engine("sqlite://", creator=lambda: database, poolclass=NullPool).begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                upgrade(connection)
    except DBAPIError as error:
        raise Unavailable(f"The ledger {path} cannot be set up: {error.orig}.") from error
    finally:
        os.close(folder)


async def migrate_postgres(connect: Callable[[], Awaitable[Any]], lock: int) -> None:
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine("postgresql+asyncpg://", async_creator=connect, poolclass=NullPool)
    try:
        async with engine.begin() as connection:
            await connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({lock})")
            await connection.run_sync(upgrade)
    except DBAPIError as error:
        raise Unavailable(f"The PostgreSQL ledger cannot be set up: {error.orig}.") from error


def upgrade(connection: Connection) -> None:
    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
