"""Tell how far along a command is from samples of its output, or that this cannot be told."""

from __future__ import annotations

from taskbell_client.runner.bars import Bar, BarKind, bar_in, epoch_in, is_in_epoch
from taskbell_client.runner.screen import Frame, Screen

_LINES_READ = 400
_FRAMES_READ = 150
_ROWS_A_COUNT_HOLDS = 40
_SECONDS_TO_TIME = 3
_LONGEST_TIME_LEFT = 30 * 24 * 3600


class ProgressReader:
    """Reads one command's output. It remembers earlier samples, since one alone cannot show that a bar restarts."""

    def __init__(self) -> None:
        self._has_reported = False
        self._outer: Bar | None = None
        self._epochs = _Epochs()
        self._pace = _Pace()

    def read(self, tail: str, now: float) -> dict[str, float]:
        """The fields for a progress report, from the end of the output as it was printed and the time in seconds."""
        for end in "\n\r":
            tail = end.join(tail.rsplit(end, _LINES_READ)[-_LINES_READ:])
        screen = Screen(tail)
        frames = screen.frames[-_FRAMES_READ:]
        # An outer bar may have been drawn long before those.
        outer = [frame for row, frame in screen.rows.items() if row == screen.top and frame not in frames]
        drawn = [(frame, bar) for frame in outer + frames if (bar := bar_in(frame.text, frame.is_redrawn))]
        row, bar = self._current(screen, drawn)
        is_repeated = False
        if self._outer is None:
            is_repeated = bar is not None and any(is_in_epoch(each.text) for each in frames if 0 <= row - each.row <= 1)
            if whole := self._epochs.progress(frames, bar):
                bar, drawn, is_repeated = whole, [], bar is not None
        self._pace.note(bar, [each for frame, each in drawn if frame.row <= row], now, is_repeated)
        # The command is still running, so a full bar was for only a part of its work. A bare number that falls
        # may be a measurement.
        if bar is None or bar.percent >= 100 or (bar.kind is BarKind.NUMBER and self._pace.restarts):
            return {"fromOutput": True} if self._has_reported else {}
        self._has_reported = True
        report: dict[str, float] = {"fromOutput": True, "percent": int(bar.percent)}
        if left := self._pace.seconds_left(now):
            report["secondsLeft"] = left
        return report

    def _current(self, screen: Screen, drawn: list[tuple[Frame, Bar]]) -> tuple[int, Bar | None]:
        """The bar that stands for the work now, and its row."""
        top, outer, self._outer = screen.top, self._outer, None
        showing = {frame.row: bar for frame, bar in drawn if screen.rows.get(frame.row) is frame}
        if top is not None and (bottom := max((frame.row for frame, _ in drawn), default=top)) > top:
            if all(frame.row > top for frame in screen.frames):
                self._outer = outer  # It was last drawn before this sample starts.
                return top, outer
            row = min((row for row, bar in showing.items() if row >= top and bar.percent < 100), default=bottom)
            if row < bottom:
                self._outer = None if _are_side_by_side(drawn, row, bottom) else showing[row]
                return row, self._outer
        if not showing:
            return 0, None
        row = max(showing)
        rows_since = max(screen.rows) - row
        if showing[row].kind is BarKind.COUNT:
            return row, showing[row] if rows_since <= _ROWS_A_COUNT_HOLDS else None
        # A bar that is left on its row is over once the next row is complete.
        is_current = (top is not None and row >= top) or rows_since == 0 or screen.cursor == row + 1
        return row, showing[row] if is_current else None


class _Epochs:
    """Counts the epochs of a training run. A bar beside that count is for one epoch alone."""

    def __init__(self) -> None:
        self._first = 1
        self._count = (0, 0)
        self._done = 0.0
        self._bar_name: str | None = None

    def progress(self, frames: list[Frame], bar: Bar | None) -> Bar | None:
        counted = [(frame, count) for frame in frames if (count := epoch_in(frame.text))]
        if any(number == 0 for _, (number, _) in counted):
            self._first = 0
        has_results = False
        if counted and frames[-1].row - counted[-1][0].row <= _ROWS_A_COUNT_HOLDS:
            frame, count = counted[-1]
            if count != self._count:
                self._count, self._done = count, 0
            self._bar_name = bar.name if bar else None
            has_results = bar is None and len(frame.text.split()) > 3
        elif bar is None or bar.name != self._bar_name:
            return None
        number, total = self._count
        part = bar.percent / 100 if bar else has_results
        self._done = max(self._done, number - self._first + part)
        return Bar(min(100, 100 * self._done / total), "epoch", BarKind.COUNT)


class _Pace:
    """Times the current bar, and notes whether it has gone back or others came before it."""

    def __init__(self) -> None:
        self.restarts = False
        self._is_repeated = False
        self._follows_another = False
        self._began: float | None = None
        self._bar: Bar | None = None
        self._first_seen = self._last_moved = (0.0, 0.0)  # Each is a time and a percentage.

    def note(self, bar: Bar | None, history: list[Bar], now: float, is_repeated: bool) -> None:
        if self._began is None:
            self._began = now
        if bar is None:
            return
        latest, self._bar = self._bar, bar
        if latest is None or latest.name != bar.name:
            self._first_seen = (now, bar.percent)
            self.restarts = self._is_repeated = False
            self._follows_another = latest is not None or any(each.name != bar.name for each in history)
        elif latest.percent > bar.percent:
            self.restarts = True
        if bar != latest:
            self._last_moved = (now, bar.percent)
        self.restarts |= any(each.name == bar.name and each.percent > bar.percent for each in history)
        self._is_repeated |= is_repeated

    def seconds_left(self, now: float) -> int | None:
        (start, first), (moved, percent) = self._first_seen, self._last_moved
        if self.restarts or self._is_repeated or moved - start < _SECONDS_TO_TIME or percent <= first:
            return None
        # One of a series of bars says nothing of those to come, until it has taken most of the time so far.
        if self._follows_another and now - start < 2 * (start - (self._began or 0)):
            return None
        left = (100 - percent) * (moved - start) / (percent - first) - (now - moved)
        return round(left) if 0 < left < _LONGEST_TIME_LEFT else None


def _are_side_by_side(drawn: list[tuple[Frame, Bar]], top: int, bottom: int) -> bool:
    """Whether the top bar moved while the bottom one was part of the way through, which an outer bar does not."""
    upper = lower = None
    has_moved = False
    for frame, bar in drawn:
        if frame.row == top:
            has_moved |= upper is not None and bar.percent != upper
            upper = bar.percent
        elif frame.row == bottom:
            if has_moved and lower and lower <= bar.percent and lower < 100:
                return True
            lower, has_moved = bar.percent, False
    return False
