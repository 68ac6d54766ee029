"""Measure and shorten text in UTF-16 units, which no platform's count exceeds."""


def width(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "replace")) // 2


def clip(text: str, limit: int) -> str:
    """Keep the start. An emoji at the cut is dropped whole."""
    if width(text[: limit + 1]) <= limit:
        return text
    return text[:limit].encode("utf-16-le", "replace")[: 2 * (limit - 1)].decode("utf-16-le", "ignore").rstrip() + "…"


def clip_start(text: str, limit: int) -> str:
    """Keep the end, from the start of a line where there is one."""
    if width(text[-limit - 1 :]) <= limit:
        return text
    end = text[-limit:].encode("utf-16-le", "replace")[-2 * (limit - 1) :].decode("utf-16-le", "ignore")
    _, newline, whole_lines = end.partition("\n")
    return f"…\n{whole_lines}" if newline and whole_lines else f"…{end}"


def clip_middle(text: str, limit: int) -> str:
    """Keep the start and the end. Lone surrogates become `?`."""
    units = text.encode("utf-16-le", "replace")
    if len(units) <= 2 * limit:
        return units.decode("utf-16-le")
    kept = (limit - 1) // 2 * 2  # Bytes at each end.
    return f"{units[:kept].decode('utf-16-le', 'ignore')}…{units[-kept:].decode('utf-16-le', 'ignore')}"


def one_line(text: str, limit: int) -> str:
    return clip(" ".join(text.split(maxsplit=limit)), limit)


def last_lines(text: str, count: int) -> str:
    return "\n".join([line.rstrip() for line in text.splitlines() if line.strip()][-count:])


def lower_ascii(text: str) -> str:
    """Lower only ASCII letters, since lowering some others changes the length."""
    return text.encode(errors="replace").lower().decode()


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
