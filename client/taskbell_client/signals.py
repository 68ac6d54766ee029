"""The signals that ended a flow's waits, until the program asks for them. It may have stopped waiting by then."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from taskbell_client.transport import Json


class Signals:
    def __init__(self) -> None:
        self._payloads: defaultdict[str, deque[Any]] = defaultdict(deque)
        self._latest: Json | None = None

    def collect(self, flow: Json) -> None:
        """Keep a flow's newly taken signal. It shows only until the next wait, so give this every flow that is read."""
        for signal in flow.get("signals", ()):
            if signal.get("taken") and signal != self._latest:
                self._latest = signal
                self._payloads[signal["event"]].append(signal.get("payload"))

    def has(self, event: str) -> bool:
        return bool(self._payloads[event])

    def pop(self, event: str) -> Any:
        return self._payloads[event].popleft()
