"""Keep what a command prints: a bounded log on disk, and the latest of it in memory."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from taskbell_client.file_names import MAX_FILE_BYTES
from taskbell_client.run import age_of, now
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip, clip_start, last_lines, width
from taskbell_client.transport import Json

if TYPE_CHECKING:
    from taskbell_client.runner.progress import ProgressReader

_TAIL_BYTES = 32 * 1024
_BLOCK = 1024 * 1024
_MARGIN = 1024  # Dropped beside a cut that finds no line end, since half a secret cannot be recognised.
_SHOWN_OUTPUT = 8000
_WHOLE_UP_TO_LINES = 20
_RESULT_WIDTH = 1000
_LINES_OF_ERROR = 10


class BoundedFile:
    """Keeps the start of what is written, and the latest part in a ring after it."""

    def __init__(self, path: Path, limit: int = MAX_FILE_BYTES) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        self._half = limit // 2
        self._size = 0

    def write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            position = self._position(self._size)
            written = os.pwrite(self._file, view[: 2 * self._half - position], position)
            self._size += written
            view = view[written:]

    def blocks(self) -> Iterator[bytes]:
        """Yield the contents, no more than the limit in all, with a line in place of what was left out."""
        if self._size <= 2 * self._half:
            yield from self._between(0, self._size)
            return
        head_end, tail_start = self._half - 2 * _MARGIN, self._size - self._half + 2 * _MARGIN
        head_end += b"".join(self._between(head_end, head_end + _MARGIN)).rfind(b"\n") + 1
        tail_start += b"".join(self._between(tail_start, tail_start + _MARGIN)).find(b"\n") + 1
        yield from self._between(0, head_end - _MARGIN)
        yield re.sub(rb"[!-~]{1,256}\Z", b"", b"".join(self._between(head_end - _MARGIN, head_end)))
        yield f"\n[{tail_start - head_end:,} bytes left out]\n".encode()
        starts_a_line = b"".join(self._between(tail_start - 1, tail_start)) == b"\n"
        yield from self._between(tail_start + (0 if starts_a_line else _MARGIN), self._size)

    def close(self) -> None:
        os.close(self._file)

    def _position(self, offset: int) -> int:
        return offset if offset < self._half else self._half + offset % self._half

    def _between(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            position = self._position(start)
            block = os.pread(self._file, min(_BLOCK, end - start, 2 * self._half - position), position)
            start += len(block)
            yield block


class CapturedOutput:
    """Written by the relays and read by the reporter. It is scrubbed when read, so the command is never slowed."""

    def __init__(self, folder: Path | None, scrub: Scrubber) -> None:
        self._folder = folder
        self._scrub = scrub
        self._lock = threading.Lock()
        self._tail = b""
        self._tail_is_whole = True
        self._printed_at = 0
        self.version = 0
        self._log: BoundedFile | None = None
        self._log_failed = False
        self._has_logged = False
        self._first_heading: str | None = None
        self._bars: ProgressReader | None = None
        with suppress(OSError):
            self._log = BoundedFile(folder / "output") if folder else None

    def write(self, data: bytes) -> None:
        with self._lock:
            self._tail_is_whole &= len(self._tail) + len(data) <= _TAIL_BYTES
            self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            self._printed_at = now()
            self.version += 1
            self._write_to_log(data)

    def add_to_log(self, heading: str, blocks: Iterable[bytes]) -> None:
        """Keep something in the log alone, so that it is in neither the progress nor the result."""
        self._first_heading = self._first_heading or f"[{heading}]\n"
        with self._lock:
            self._write_to_log((b"\n" if self._has_logged else b"") + f"[{heading}]\n".encode())
            for block in blocks:
                self._write_to_log(block)

    def progress(self) -> Json:
        """The body of a progress report: the latest line, a progress bar's percentage, and the end of the log."""
        raw = self._raw_tail()
        text = self._scrub.unfinished(raw)
        line = last_lines(text, 1).strip()
        body: Json = {"text": clip_start(line, 300), "output": clip_start(text, _SHOWN_OUTPUT)}
        if self._bars is None:
            from taskbell_client.runner.progress import ProgressReader

            self._bars = ProgressReader()
        return body | self._bars.read(raw, time.monotonic()) | age_of(self._printed_at)

    def whole(self) -> str | None:
        """All that was printed, without its empty lines, if that is short enough for a result."""
        text = last_lines(self._scrub(self._raw_tail()), _WHOLE_UP_TO_LINES + 1)
        fits = len(text.splitlines()) <= _WHOLE_UP_TO_LINES and width(text) <= _RESULT_WIDTH
        return text if fits and self._tail_is_whole else None

    def last_lines(self, count: int) -> str:
        lines = last_lines(self._scrub(self._raw_tail()), count).splitlines()
        return clip_start("\n".join(clip(line, 200) for line in lines), _RESULT_WIDTH)

    def explanation(self, log: Path | None = None) -> str:
        """The lines that explain a failure, from the finished log or else from the latest output."""
        try:
            from taskbell_client.runner.explain import explain
        except ImportError:  # Taskbell was removed or replaced while the command ran.
            return self.last_lines(_LINES_OF_ERROR)
        with suppress(OSError):
            if log:
                return explain(self._printed_part(log))
        return explain([self._scrub(self._raw_tail())])

    def finished_log(self) -> Path | None:
        """Write the log as it may be shown. Without room for that there is none, and the last report's tail stands."""
        if not (self._folder and self._log and self._has_logged):
            return None
        with self._lock:
            printed, self._log = self._log, None  # A relay that is still held up by its reader adds no more.
        raw, cut, log = (self._folder / name for name in ("output", "output.cut", "log"))
        try:
            self._copy(printed, cut)
            raw.unlink()
            # Bounded once more, because masks and replacement characters can make it longer.
            scrubbed = BoundedFile(raw)
            with cut.open(encoding="utf-8", errors="replace", newline="") as source:
                for block in self._scrub.blocks(source):
                    scrubbed.write(block.encode())
            if self._log_failed:
                scrubbed.write(
                    f"\n[The disk was full, so only the end is kept]\n{self._scrub(self._raw_tail())}".encode()
                )
            self._copy(scrubbed, log)
        except OSError:
            log.unlink(missing_ok=True)
            return None
        finally:
            raw.unlink(missing_ok=True)
            cut.unlink(missing_ok=True)
        return log

    def _printed_part(self, log: Path) -> Iterator[str]:
        """The log up to what `add_to_log` put in it."""
        with log.open(encoding="utf-8", errors="replace") as file:
            while block := file.read(65536) + file.readline(256):
                if self._first_heading and self._first_heading in block:
                    yield block.partition(self._first_heading)[0]
                    return
                yield block

    def _write_to_log(self, data: bytes) -> None:
        self._has_logged = True
        if self._log and not self._log_failed:
            try:
                self._log.write(data)
            except OSError:
                self._log_failed = True

    @staticmethod
    def _copy(source: BoundedFile, path: Path) -> None:
        try:
            with path.open("wb") as file:
                file.writelines(source.blocks())
        finally:
            source.close()

    def _raw_tail(self) -> str:
        with self._lock:
            text, is_whole = self._tail.decode(errors="replace"), self._tail_is_whole
        if is_whole:
            return text
        line_end = re.search(r"[\r\n]", text[:_MARGIN])
        return text[line_end.end() if line_end else _MARGIN :]
