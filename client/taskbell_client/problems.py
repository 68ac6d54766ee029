"""Log each trouble with reporting once, as a warning. It never becomes the program's exception."""

_warned_of: set[str] = set()


def warn_once(problem: object) -> None:
    if (text := str(problem)) not in _warned_of:
        _warned_of.add(text)
        import logging  # Not at the top, for the sake of start-up time.

        logging.getLogger("taskbell_client").warning("taskbell: %s", text)
