"""One HTTP call with no TLS and no proxy. Importing `http.client` would take a third of a short command's time."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple
from urllib.parse import urlsplit

PIECE_BYTES = 256 * 1024
_LONGEST_LINE = 16 * 1024
_MOST_HEADERS = 100


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # With names in lower case.
    pieces: Iterator[bytes]


@contextmanager
def call(
    method: str, url: str, headers: Mapping[str, str], body: bytes | IO[bytes], seconds: float
) -> Iterator[Response]:
    """Make a request.

    Raises OSError or ValueError if there is no proper answer. `headers` must have the body's length.
    """
    parts = urlsplit(url)
    lines = [f"{method} {parts.path}{parts.query and '?'}{parts.query} HTTP/1.1", f"Host: {parts.netloc}"]
    lines += [f"{name}: {value}" for name, value in {**headers, "Connection": "close"}.items()]
    if not all(line.isprintable() for line in lines):
        raise ValueError("a header holds a control character")
    head = "\r\n".join([*lines, "", ""]).encode("latin-1")
    # As bytes, the name needs no IDNA codec.
    address = (parts.hostname or "").encode(), parts.port or 80
    with socket.create_connection(address, seconds) as connection:  # type: ignore[arg-type]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A server that refuses a file answers and hangs up before it has all of it. That answer must still be read.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(head + body if isinstance(body, bytes) else head)
            left = 0 if isinstance(body, bytes) else int(headers["Content-Length"])
            while left and not isinstance(body, bytes) and (piece := body.read(min(left, PIECE_BYTES))):
                connection.sendall(piece)
                left -= len(piece)
        with connection.makefile("rb") as stream:
            status, found = _head(stream)
            while status < 200:
                status, found = _head(stream)
            yield Response(status, found, _body(stream, found))


def _head(stream: IO[bytes]) -> tuple[int, dict[str, str]]:
    first = stream.readline(_LONGEST_LINE)
    if not first.startswith(b"HTTP/1."):
        raise ValueError("the answer is not HTTP" if first else "the connection was closed with no answer")
    headers: dict[str, str] = {}
    for _ in range(_MOST_HEADERS):
        if not (line := stream.readline(_LONGEST_LINE).strip()):
            return int(first[9:12]), headers
        name, _, value = line.decode("latin-1").partition(":")
        headers[name.lower()] = value.strip()
    raise ValueError("the answer has too many headers")


def _body(stream: IO[bytes], headers: Mapping[str, str]) -> Iterator[bytes]:
    if headers.get("transfer-encoding", "").lower() == "chunked":
        while size := int(stream.readline(_LONGEST_LINE).partition(b";")[0], 16):
            yield from _exactly(stream, size)
            stream.readline(_LONGEST_LINE)
    elif "content-length" in headers:
        yield from _exactly(stream, int(headers["content-length"]))
    else:
        yield from iter(lambda: stream.read(PIECE_BYTES), b"")


def _exactly(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0:
        if not (piece := stream.read(min(size, PIECE_BYTES))):
            raise ValueError("the answer was cut short")
        size -= len(piece)
        yield piece
