"""Scratch databases on the server that TASKBELL_TEST_POSTGRES names."""

import asyncio
import os
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest


def execute(url, sql):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(sql)
        finally:
            await connection.close()

    # In a thread, so that it works whether or not an event loop is running.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, run()).result()


@contextmanager
def scratch_database():
    server = os.environ.get("TASKBELL_TEST_POSTGRES")
    if not server:
        pytest.skip("needs a PostgreSQL server: set TASKBELL_TEST_POSTGRES to its URL")
    name = f"taskbell_test_{uuid.uuid4().hex}"
    execute(server, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        execute(server, f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def own_server():
    """Gives its URL, and a function that crashes and restarts it."""
    if not Path("/usr/lib/postgresql").exists():
        pytest.skip("needs Debian's PostgreSQL")
    with tempfile.TemporaryDirectory() as folder:

        def control(action):
            script = Path(__file__).parents[2] / ".ci" / "postgres"
            return subprocess.check_output([script, action, folder], text=True).strip()

        url = control("start")
        try:
            yield url, lambda: control("restart")
        finally:
            control("stop")


def empty(url):
    execute(
        url,
        """DO $$ DECLARE name text; BEGIN
           FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'alembic_version'
           LOOP EXECUTE format('DELETE FROM %I', name); END LOOP; END $$""",
    )
