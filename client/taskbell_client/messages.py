"""A message on its way to the ledger. It is kept in the spool, with its files, until the ledger has it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from taskbell_client.reporter import within_rate
from taskbell_client.run import Endpoint, Run, age_of, now
from taskbell_client.runner import attachments
from taskbell_client.speaking import MAX_TEXT_BYTES, Place, check_size, in_place
from taskbell_client.spool import Entry, Spool
from taskbell_client.transport import UNAUTHORIZED, Json, Refused, Transport


class Outgoing:
    def __init__(self, spool: Spool, service: Endpoint | None, text: str, place: Place, attach: Sequence[str]) -> None:
        """Put it in the spool. `text` is already masked. Raises ValueError if there is nothing to send."""
        check_size("A message's text", text)
        self.run = Run({"message": text, "place": list(place)}, service)
        self.run.outlives_its_process = True  # So that it is dropped if this process dies before it is whole.
        self.entry: Entry | None = None  # None if the disk had no room.
        self._spool = spool
        with suppress(OSError):
            self.entry = spool.reserve(self.run)
        self.run.files, self.problems = attachments.gather(attach, self.entry.folder if self.entry else None, {})
        if not (text.strip() or self.run.files):
            self.discard()
            raise ValueError(" ".join(self.problems) or "A message needs some text or a file.")
        self.run.result, self.run.ended_at = {"status": "succeeded", "notes": self.problems}, now()
        try:
            if self.entry:
                self.entry.save()
        except OSError:
            self.discard()
            self.run.files = attachments.gather(attach, None, {})[0]

    def send(self, transport: Transport) -> Json:
        """Send it, after the messages that already wait. After `Unreachable` it is still in the spool."""
        send_earlier(self._spool, transport, self.run)
        try:
            answer = _deliver(transport, self.run, [Place(*self.run.request["place"])], self.problems)
        except Refused:
            self.discard()
            raise
        self.discard()
        return answer

    def release(self) -> None:
        """Leave it to whoever flushes the spool."""
        if entry := self.entry:
            entry.release()

    def discard(self) -> None:
        entry, self.entry = self.entry, None
        if entry:
            entry.remove()


def send_earlier(spool: Spool, transport: Transport, later: Run) -> None:
    """Send the waiting messages that a message or a result must not overtake. Raises `Unreachable`."""
    for entry in spool.messages_before(later):
        if entry.run.result and entry.run.service == later.service:
            with suppress(Refused):
                deliver_late(transport, entry.run)
                entry.remove()


def deliver_late(transport: Transport, run: Run) -> list[str]:
    """Send a message whose sender has gone on. As with a result, a refused place gives way to the caller's DM."""
    problems = list((run.result or {}).get("notes", ()))
    told = len(problems)
    _deliver(transport, run, [Place(*run.request["place"]), Place()], problems)
    return problems[told:]


def _deliver(transport: Transport, run: Run, places: Sequence[Place], problems: list[str]) -> Json:
    """Add to `problems` each file that can never be sent. The message names them all."""
    upload_ids = []
    for name, path in run.files.items():
        try:
            upload_ids.append(within_rate(partial(transport.upload_for_message, name, Path(path)))["uploadId"])
        except (Refused, OSError) as error:
            if getattr(error, "status", None) == UNAUTHORIZED:
                raise
            problems.append(f"{name} was not attached: {getattr(error, 'strerror', None) or error}")
    text = "\n".join(filter(None, (run.request["message"], *problems[:5])))
    body = {"text": text.encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore"), "attachments": upload_ids}

    def send(placed: Json) -> Json:
        return within_rate(lambda: transport.send_message(placed | age_of(run.began_at), run.key))

    for place in places[:-1]:
        with suppress(Refused):
            return in_place(send, body, place)
    return in_place(send, body, places[-1])
