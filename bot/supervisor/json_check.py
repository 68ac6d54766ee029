"""Check that a file is JSON without holding it in memory."""

import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator
from pathlib import Path

_BLOCK = 256 * 1024
# Python prints these and reads them back, although the parser refuses them. Each becomes something harmless.
_NOT_A_NUMBER = re.compile(rb"NaN|-?Infinity")
_SURROGATE = re.compile(rb"\\u[dD](?=[89a-fA-F])")
_LONGEST_OF_THEM = len("-Infinity")


class _LastEvent(deque[object]):
    send = deque.append


def is_json(path: Path) -> bool:
    import ijson

    events = _LastEvent(maxlen=1)
    parser = ijson.basic_parse_coro(events)

    def blocks() -> Iterator[bytes]:
        size = _BLOCK
        with path.open("rb") as file:
            carried = b""
            if file.read(len(BOM_UTF8)) != BOM_UTF8:
                file.seek(0)
            while block := file.read(size):
                text = _SURROGATE.sub(rb"\\u0", _NOT_A_NUMBER.sub(b" null", carried + block))
                text, carried = text[:-_LONGEST_OF_THEM], text[-_LONGEST_OF_THEM:]
                yield text
                # The parser reads an unfinished string again from its start with each block.
                size = _BLOCK if events else size + size // 4
                events.clear()
        yield carried

    try:
        for block in filter(None, blocks()):
            parser.send(block)
        parser.close()
    except (ijson.JSONError, ValueError, ArithmeticError, SystemError):  # The last is for a number that is too long.
        return False
    return True
