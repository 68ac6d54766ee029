"""What `send` and `ask` share: their text, and what masks it."""

from __future__ import annotations

import codecs
import os
import sys

from taskbell_client.cli.common import UsageError
from taskbell_client.masking import secret_values
from taskbell_client.runner import local_settings
from taskbell_client.runner.connector import Connector
from taskbell_client.scrubbing import Scrubber
from taskbell_client.speaking import MAX_TEXT_BYTES


def text_of(argument: str) -> str:
    """The argument itself, or standard input for `-`."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError("The text is limited to 256 KiB. `taskbell send --attach` takes a longer one as a file.")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").replace("\r\n", "\n")


def scrubber(connector: Connector) -> Scrubber:
    return Scrubber([*local_settings.read(connector.folder).secrets, *secret_values(os.environ)])
