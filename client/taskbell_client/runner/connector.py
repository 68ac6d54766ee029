"""Reach the ledger that a run belongs to: through its service, or on its own machine through a fallback."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import IO, TypeVar

from taskbell_client.http_transport import HttpTransport, LocalTransport
from taskbell_client.run import Endpoint
from taskbell_client.spool import Spool
from taskbell_client.transport import Action, Json, NoAnswer, Transport, Unreachable

T = TypeVar("T")

_SKIP_FOR_TIMES_THE_WAIT = 5


class Connector:
    """Opens transports for the runs of one state folder.

    `fallback` names a module whose `open_transport(folder, settings_text)` reaches the ledger with no service. It is
    imported only when the folder's service does not answer.
    """

    def __init__(self, folder: Path, fallback: str | None = None, settings_text: str | None = None) -> None:
        self.folder = folder
        self.fallback = fallback
        self.spool = Spool(folder / "spool")
        self._settings_text = settings_text

    def __call__(self, service: Endpoint | None) -> Transport:
        """Raises ValueError for a URL or a token that cannot be right."""
        if service:
            return HttpTransport(service.url, service.token)
        local = LocalTransport(self.folder, as_operator=True, masks_logs=bool(self.fallback))
        return _WithFallback(local, self._open_fallback) if self.fallback else local

    def to_json(self) -> Json:
        return {"folder": str(self.folder), "fallback": self.fallback, "settings_text": self._settings_text}

    @classmethod
    def from_json(cls, values: Json) -> Connector:
        return cls(Path(values["folder"]), values["fallback"], values["settings_text"])

    def _open_fallback(self) -> Transport:
        assert self.fallback is not None
        try:
            module = import_module(self.fallback)
        except Exception as error:  # An upgrade may have replaced it since this process started.
            raise Unreachable(f"No service is running, and the ledger cannot be opened: {error}.") from error
        transport: Transport = module.open_transport(self.folder, self._settings_text)
        return transport


class _WithFallback:
    """Tries the service first at each call. Every call is safe to repeat, so one with no answer is made again."""

    def __init__(self, service: Transport, open_fallback: Callable[[], Transport]) -> None:
        self._service = service
        self._open_fallback = open_fallback
        self._fallback: Transport | None = None
        self._skip_until = 0.0

    def create(self, body: Json, key: str) -> Json:
        return self._call(lambda transport: transport.create(body, key))

    def create_many(self, requests: Sequence[tuple[Json, str]]) -> list[bool]:
        return self._call(lambda transport: transport.create_many(requests))

    def report(self, task_id: str, action: Action, body: Json) -> Json:
        return self._call(lambda transport: transport.report(task_id, action, body))

    def upload(self, task_id: str, name: str, path: Path) -> None:
        self._call(lambda transport: transport.upload(task_id, name, path))

    def download_input(self, task_id: str, holder: str, target: IO[bytes]) -> None:
        self._call(lambda transport: transport.download_input(task_id, holder, target))

    def create_flow(self, body: Json, key: str) -> Json:
        return self._call(lambda transport: transport.create_flow(body, key))

    def patch_flow(self, flow_id: str, body: Json) -> Json:
        return self._call(lambda transport: transport.patch_flow(flow_id, body))

    def send_message(self, body: Json, key: str) -> Json:
        return self._call(lambda transport: transport.send_message(body, key))

    def upload_for_message(self, name: str, path: Path) -> Json:
        return self._call(lambda transport: transport.upload_for_message(name, path))

    def ask(self, body: Json, key: str) -> Json:
        return self._call(lambda transport: transport.ask(body, key))

    def read_question(self, question_id: str, wait: float) -> Json:
        return self._call(lambda transport: transport.read_question(question_id, wait))

    def withdraw_question(self, question_id: str, body: Json) -> Json:
        return self._call(lambda transport: transport.withdraw_question(question_id, body))

    def close(self) -> None:
        if self._fallback:
            self._fallback.close()

    def _call(self, call: Callable[[Transport], T]) -> T:
        if (began := time.monotonic()) >= self._skip_until:
            try:
                return call(self._service)
            except NoAnswer:
                # A service that hangs would otherwise cost each call its whole timeout.
                self._skip_until = time.monotonic() + _SKIP_FOR_TIMES_THE_WAIT * (time.monotonic() - began)
        self._fallback = self._fallback or self._open_fallback()
        return call(self._fallback)
