"""`python -m taskbell_client`: send the results that are waiting on disk."""

import argparse
import sys
from functools import partial

from taskbell_client import flushing, location
from taskbell_client.http_transport import HttpTransport
from taskbell_client.run import Endpoint
from taskbell_client.transport import Transport, Unreachable


def _connect(service: Endpoint | None) -> Transport:
    if service is None:
        raise Unreachable("A result for this machine's own ledger waits for `taskbell serve`.")
    return HttpTransport(service.url, service.token)


def _main() -> int:
    parser = argparse.ArgumentParser("python -m taskbell_client", description="Send the results that wait on disk.")
    parser.add_argument("--keep-trying", action="store_true", help="go on for up to a day")
    keep_trying = parser.parse_args().keep_trying
    renewed = location.service_in_environment()
    try:
        if renewed:
            _connect(renewed)
    except ValueError as error:
        parser.error(str(error))
    spool = location.spool_in(location.state_folder())
    flush = partial(flushing.flush, spool, _connect, renewed=renewed)
    if keep_trying:
        flushing.keep_flushing(spool, flush)
        return int(spool.has_unattended())
    flushed = flush()
    for problem in dict.fromkeys(flushed.problems):
        print(problem, file=sys.stderr)
    print(f"{flushed.sent} sent, {flushed.waiting} waiting.")
    return int(flushed.waiting > 0)


if __name__ == "__main__":
    sys.exit(_main())
