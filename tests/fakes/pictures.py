"""Real pictures for tests to send, and how a platform recognises one."""

import struct
import zlib


def png(width=4, height=3):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def is_decodable(data):
    if data.startswith(b"\x89PNG"):
        return data.endswith(png()[-12:])
    return data.startswith((b"\xff\xd8\xff", b"GIF8")) or data[8:12] == b"WEBP"


def size_of(data):
    """The width and the height. Only a PNG is measured."""
    return struct.unpack(">II", data[16:24]) if data.startswith(b"\x89PNG") else (1, 1)


def is_previewed(name, data):
    """Slack and Discord show a file as a picture if it is one, and its name says so."""
    return name.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp")) and is_decodable(data)
