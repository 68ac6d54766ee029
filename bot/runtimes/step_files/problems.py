"""Collect the errors of a step file and its sub-flows, so that all can be listed at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bot.runtimes.step_files.tree import StepFileError
from ledger.errors import Invalid
from taskbell_client.text import clip

_MAX_LISTED = 50


class Problems:
    def __init__(self, scrub: Callable[[str], str]) -> None:
        self.path = Path()  # Of the file that is being read.
        self.count = 0
        self._scrub = scrub
        self._found: dict[Path, dict[tuple[int, str], None]] = {}

    def add(self, line: int, problem: str) -> None:
        """Note a problem.

        Line 0 is for a problem that names the file itself. One with no text only follows from another.
        """
        self.count += 1
        if not problem:
            return
        self._found.setdefault(self.path, {})[line, problem] = None
        if sum(map(len, self._found.values())) >= _MAX_LISTED:
            self.refuse_if_any(f"\nThe check stopped after {_MAX_LISTED} errors.")

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Note an error, and go on after the block."""
        try:
            yield
        except StepFileError as error:
            self.add(error.line, str(error))

    @contextmanager
    def in_file(self, path: Path) -> Iterator[None]:
        outer, self.path = self.path, path
        try:
            yield
        finally:
            self.path = outer

    def refuse_if_any(self, remark: str = "") -> None:
        lines = [
            (f"{path}, line {line}: " if line else "") + clip(self._scrub(problem), 500)
            for path, found in self._found.items()
            for line, problem in sorted(found, key=lambda each: each[0])
        ]
        if lines:
            raise Invalid("\n".join(lines) + remark)
