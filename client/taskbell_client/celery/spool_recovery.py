"""Send results by way of the spool, for a worker's main process, which must never wait on the network."""

from contextlib import suppress

from taskbell_client.location import Location
from taskbell_client.problems import warn_once
from taskbell_client.run import Run, now
from taskbell_client.transport import Json


def leave(run: Run, result: Json) -> None:
    try:
        location = Location.find()
        run.service, run.result, run.ended_at = location.service, result, now()
        entry = location.spool.reserve(run)
        location.spool.drop_unfinished(run.key)
        entry.release()
    except (OSError, ValueError) as error:
        warn_once(f"The end of a task was not reported. {error}")
    send_in_background()


def send_in_background() -> None:
    with suppress(OSError, ValueError, RuntimeError):
        Location.find().retry_in_background()
