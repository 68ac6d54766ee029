"""An HTTP client that costs far less than the server, with which it shares the machine."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tests.support.home import Home


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    token: str

    async def call(self, method: str, path: str, **body: Any) -> Any:
        return json.loads(await self.send(method, path, json.dumps(body) if body else ""))

    async def send(self, method: str, path: str, sent: str = "") -> bytes:
        headers = f"Host: localhost\r\nAuthorization: Bearer {self.token}\r\nContent-Length: {len(sent)}"
        self.writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{sent}".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        assert head.startswith(b"HTTP/1.1 2"), head + answer
        return answer


@asynccontextmanager
async def connected(home: Home) -> AsyncIterator[Connection]:
    url = urlsplit(home.url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    with closing(writer):
        yield Connection(reader, writer, home.token)
