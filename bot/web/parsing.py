"""uvicorn's fast HTTP parser, with the limits that its slower one has built in."""

from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MAX_HEADER_BYTES = 64 * 1024
MAX_PIPELINED = 32


class BoundedProtocol(HttpToolsProtocol):
    _header_bytes = 0  # Received since the last complete header or piece of a body.
    _answering: RequestResponseCycle | None = None
    _without_upgrade: bytes | None = None  # The header of a request that has to be parsed again.

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except HttpParserError:
            self._refuse("Invalid HTTP request received.")
        else:
            if self._header_bytes > MAX_HEADER_BYTES:
                self._refuse("A request's headers are limited to 64 KiB.")

    def _parse(self, data: bytes) -> bytes:
        """Return what is left to parse.

        The parser skips the body of a request that offers another protocol, as Java's client does by default.
        """
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            header, self._without_upgrade = self._without_upgrade, None
            if header is None:
                raise HttpParserError from None
            self.parser = HttpRequestParser(self)
            return header + data[upgrade.args[0] :]
        return b""

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if len(self.pipeline) >= MAX_PIPELINED:
            raise HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
        elif (method := self.parser.get_method()) != b"CONNECT":
            lines = [b"%s: %s\r\n" % (name, value) for name, value in self.headers if name != b"upgrade"]
            self._without_upgrade = b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, b"".join(lines))

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def _refuse(self, reason: str) -> None:
        """Answer 400, unless another answer is on its way, and hang up."""
        if self._answering is None or self._answering.response_complete:
            self.send_400_response(reason)
        else:
            self._answering.disconnected = True
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering and not self._answering.response_complete:  # uvicorn tells only the latest request.
            self._answering.disconnected = True
            self._answering.message_event.set()
        super().connection_lost(exc)
