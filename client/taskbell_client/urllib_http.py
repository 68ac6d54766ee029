"""One HTTP call through urllib, which knows TLS and proxies."""

from __future__ import annotations

import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

from taskbell_client.plain_http import PIECE_BYTES, Response


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Follows no redirect, since that would carry the token to another address."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class _Connection(http.client.HTTPConnection):
    """A connection that still reads the answer when a server refuses a file, and hangs up before it has all of it."""

    def endheaders(self, *args: Any, **kwargs: Any) -> None:
        self.connect()  # First, so that a failure to connect is not taken for such a hang-up.
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            super().endheaders(*args, **kwargs)


class _SecureConnection(_Connection, http.client.HTTPSConnection):
    pass


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def __init__(self) -> None:
        urllib.request.AbstractHTTPHandler.__init__(self)  # From Python 3.13, `HTTPSHandler` would read the store.

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Connection, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_SecureConnection, request, context=_tls())


@cache
def _tls() -> ssl.SSLContext:
    """Make the TLS context once, since reading the certificate store takes longer than a call."""
    return ssl.create_default_context()


@contextmanager
def call(
    method: str, url: str, headers: Mapping[str, str], body: bytes | IO[bytes], seconds: float
) -> Iterator[Response]:
    """As `plain_http.call`."""
    request = urllib.request.Request(url, body or None, dict(headers), method=method)
    try:
        try:
            response = urllib.request.build_opener(_NoRedirects, _Handler).open(request, timeout=seconds)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            found = {name.lower(): value for name, value in response.headers.items()}
            yield Response(response.status, found, _pieces(response, int(found.get("content-length", 0))))
    except http.client.HTTPException as error:
        raise ValueError(str(error)) from error


def _pieces(response: IO[bytes], left: int) -> Iterator[bytes]:
    while piece := response.read(PIECE_BYTES):
        left -= len(piece)
        yield piece
    if left > 0:
        raise ValueError("the answer was cut short")
