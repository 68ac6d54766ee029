"""The client's functions that measure and shorten text."""

from taskbell_client.text import clip, clip_start, last_lines, one_line, plural, width

__all__ = ["clip", "clip_start", "last_lines", "one_line", "plural", "width"]
