"""Tell a picture from any other file by its first bytes, since a name can be wrong."""

import asyncio
import re
from typing import NamedTuple

from adapters.contract import Upload

_SIGNATURES = {
    ("png",): rb"\x89PNG\r\n\x1a\n",
    ("jpg", "jpeg"): rb"\xff\xd8\xff",
    ("gif",): rb"GIF8[79]a",
    ("webp",): rb"RIFF....WEBP",
}


class Picture(NamedTuple):
    format: str
    name: str  # With the format's extension, which Slack and Discord go by.


async def picture_in(upload: Upload) -> Picture | None:
    start = await asyncio.to_thread(upload.rewound().read, 12)
    for extensions, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            has_extension = upload.name.lower().endswith(tuple(f".{extension}" for extension in extensions))
            return Picture(extensions[0], upload.name if has_extension else f"{upload.name}.{extensions[0]}")
    return None
