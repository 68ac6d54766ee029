"""Trouble with reporting costs the program a warning, and never an exception."""

import logging

logger = logging.getLogger("taskbell_client")
_warned_of: set[str] = set()


def warn_once(problem: object) -> None:
    if (text := str(problem)) not in _warned_of:
        _warned_of.add(text)
        logger.warning("taskbell: %s", text)
