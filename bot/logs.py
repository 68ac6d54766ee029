"""The service's own log: one line an event, with no secret in it."""

import logging
import sys
from collections.abc import Callable

from adapters.registry import PLATFORMS

_SDK_LOGGERS = ("acp", *(name for platform in PLATFORMS.values() for name in platform.sdk_loggers))


class _Scrubbed(logging.Formatter):
    def __init__(self, scrub: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._scrub = scrub

    def format(self, record: logging.LogRecord) -> str:
        return self._scrub(super().format(record))


def start_logging(scrub: Callable[[str], str], level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Scrubbed(scrub))
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    for ours in ("bot", "adapters", "taskbell_client"):
        logging.getLogger(ours).setLevel(level)
    # They print tracebacks for what the adapters handle and report in a line.
    for sdk in _SDK_LOGGERS:
        logging.getLogger(sdk).setLevel(logging.CRITICAL)
