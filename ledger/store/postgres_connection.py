"""Open a connection to PostgreSQL, and put its failures into words."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from ledger.errors import Unavailable
from ledger.store import postgres_url

APPLICATION = "taskbell"

_STATEMENT_SECONDS = 60
# SQLSTATE classes: connection, read-only or timed-out transaction, login, missing database or schema, rollback,
# privilege, resources, lock, shutdown, system.
_UNAVAILABLE_STATES = ("08", "25006", "25P03", "28", "3D", "3F", "40", "42501", "53", "55", "57", "58")


async def connect(url: str, *, for_long_work: bool = False) -> asyncpg.Connection:
    """Connect, with a time limit on each statement unless it is `for_long_work`."""
    with explained():
        try:
            return await asyncpg.connect(
                **postgres_url.connect_arguments(url),
                command_timeout=None if for_long_work else _STATEMENT_SECONDS,
                server_settings={"application_name": APPLICATION},
            )
        except (ssl.SSLError, ConnectionError) as error:
            is_about_tls = isinstance(error, ssl.SSLError) or "SSL" in str(error)
            if is_about_tls and postgres_url.requires_channel_binding(url):
                raise Unavailable(
                    "Taskbell can honour `channel_binding=require` in the PostgreSQL URL only by checking the server's "
                    f"certificate, and that failed: {error}. Name its authority in `sslrootcert`, or leave it out."
                ) from error
            raise
        except asyncpg.ClientConfigurationError as error:
            raise postgres_url.BadUrl(f"The PostgreSQL URL cannot be used: {str(error).splitlines()[0]}.") from None
        except FileNotFoundError as error:
            if "ssl" not in url:
                raise
            raise Unavailable(
                f"A socket, or a file of `sslrootcert`, `sslcert` or `sslkey`, is missing: {error}."
            ) from None
        except (ValueError, OverflowError):
            raise postgres_url.BadUrl(postgres_url.UNREADABLE) from None
        except asyncpg.PostgresError as error:  # Such as a parameter that the server does not know.
            raise Unavailable(f"The PostgreSQL ledger cannot be used: {str(error).splitlines()[0]}.") from error


async def refuse_shared_sessions(connection: asyncpg.Connection, url: str) -> None:
    """Refuse a pooler that lends one server session to several clients. Locks, LISTEN and prepared statements break."""
    if await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}") == "SELECT 1":
        return  # There is no pooler.
    other = await connect(url)
    try:
        ours = [await _session_of(connection) for _ in range(2)]
        theirs = [await _session_of(other) for _ in range(2)]
        ours.append(await _session_of(connection))
    finally:
        other.terminate()
    if len(set(ours)) > 1 or len(set(theirs)) > 1 or ours[0] == theirs[0]:
        raise Unavailable(
            "The PostgreSQL URL leads to a pooler in transaction mode, such as PgBouncer, and Taskbell needs sessions "
            "of its own. Use the database's direct URL, or a pool in session mode."
        )


async def _session_of(connection: asyncpg.Connection) -> bytes:
    """Read the server's pid without preparing a statement."""
    parts: list[bytes] = []

    async def keep(data: bytes) -> None:
        parts.append(data)

    await connection.copy_from_query("SELECT pg_backend_pid()", output=keep)
    return b"".join(parts)


@contextmanager
def explained() -> Iterator[None]:
    """Raise `Unavailable` for an error that is no fault of the statement."""
    try:
        yield
    except asyncpg.LockNotAvailableError as error:
        raise Unavailable("The PostgreSQL ledger cannot be used: another process holds its write lock.") from error
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError, asyncpg.PostgresError) as error:
        if isinstance(error, asyncpg.PostgresError) and not error.sqlstate.startswith(_UNAVAILABLE_STATES):
            raise
        raise Unavailable(f"The PostgreSQL ledger cannot be used: {str(error) or 'it does not answer'}.") from error
