"""Report to a service over HTTP."""

from __future__ import annotations

import fcntl
import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from taskbell_client import plain_http
from taskbell_client.file_names import LOG, PIPED, URL_FILE
from taskbell_client.transport import UNAUTHORIZED, Action, Json, NoAnswer, RateLimited, Refused, Unreachable

Sink = Callable[[bytes], object]

_CALL_SECONDS = 8  # More than the service waits for a locked ledger, so that its own reason comes through.
_FILE_SECONDS = 60
_TOO_LARGE = 413
_TOO_MANY = 429
_ANSWER_KEYS = frozenset(("taskId", "flowId", "tasks", "results", "messageId", "uploadId", "questionId"))


class HttpTransport:
    _own_routes: Mapping[str, tuple[str, ...]] = {PIPED: ("output",)}  # For the files that are not plain uploads.

    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"https?://[!-~]+", url) or "@" in url:
            raise ValueError("TASKBELL_URL must look like https://taskbell.example.com, with no user or password.")
        if not re.fullmatch(r"[!-~]+", token):
            raise ValueError("TASKBELL_URL needs TASKBELL_TOKEN, as printed by `taskbell tokens add`.")
        self._url = url.rstrip("/")
        self._token = token
        # On macOS, a proxy may be named in the system's settings.
        may_have_proxy = sys.platform == "darwin" or any(name.lower() == "http_proxy" for name in list(os.environ))
        self._is_plain = url.startswith("http:") and not may_have_proxy

    def create(self, body: Json, key: str) -> Json:
        return self._send("POST", "/v1/tasks", body, {"Idempotency-Key": key})

    def create_many(self, requests: Sequence[tuple[Json, str]]) -> list[bool]:
        calls = [{"path": "/v1/tasks", "body": body, "idempotencyKey": key} for body, key in requests]
        try:
            results = self._send("POST", "/v1/batch", {"calls": calls}, {})["results"]
        except Refused as refusal:
            if refusal.status == _TOO_LARGE and (half := len(requests) // 2):
                return self.create_many(requests[:half]) + self.create_many(requests[half:])
            return [False] * len(requests)
        return [result["status"] < 300 for result in results]

    def report(self, task_id: str, action: Action, body: Json) -> Json:
        return self._send("POST", task_route(task_id, action), body, {})

    def upload(self, task_id: str, name: str, path: Path) -> None:
        self._put(task_route(task_id, *self._own_routes.get(name, ("files", name))), path)

    def download_input(self, task_id: str, holder: str, target: IO[bytes]) -> None:
        target.seek(0)
        target.truncate()
        self.download(task_route(task_id, "input", holder), target.write)

    def create_flow(self, body: Json, key: str) -> Json:
        return self._send("POST", "/v1/flows", body, {"Idempotency-Key": key})

    def patch_flow(self, flow_id: str, body: Json) -> Json:
        return self._send("PATCH", f"/v1/flows/{quote(flow_id, safe='')}", body, {})

    def send_message(self, body: Json, key: str) -> Json:
        return self._send("POST", "/v1/messages", body, {"Idempotency-Key": key})

    def upload_for_message(self, name: str, path: Path) -> Json:
        return self._put(f"/v1/messages/files/{quote(name, safe='', errors='replace')}", path)

    def ask(self, body: Json, key: str) -> Json:
        return self._send("POST", "/v1/questions", body, {"Idempotency-Key": key})

    def read_question(self, question_id: str, wait: float) -> Json:
        route = f"/v1/questions/{quote(question_id, safe='')}?wait={wait:.3f}"
        return self._call("GET", route, b"", {}, wait + _CALL_SECONDS)

    def withdraw_question(self, question_id: str, body: Json) -> Json:
        return self._send("POST", f"/v1/questions/{quote(question_id, safe='')}/withdraw", body, {})

    def get(self, route: str) -> Json:
        return self._call("GET", route, b"", {}, _CALL_SECONDS)

    def download(self, route: str, write: Sink) -> None:
        """Pass a file to `write`, in pieces. An OSError of `write` is raised as it is."""
        self._call("GET", route, b"", {}, _FILE_SECONDS, write)

    def close(self) -> None:
        """Do nothing, since each call has a connection of its own."""

    def _put(self, route: str, path: Path) -> Json:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(path.stat().st_size)}
        with path.open("rb") as file:
            return self._call("PUT", route, file, headers, _FILE_SECONDS)

    def _send(self, method: str, route: str, body: Json, headers: dict[str, str]) -> Json:
        data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        headers = {"Content-Type": "application/json", "Content-Length": str(len(data)), **headers}
        return self._call(method, route, data, headers, _CALL_SECONDS)

    def _call(
        self,
        method: str,
        route: str,
        data: bytes | IO[bytes],
        headers: dict[str, str],
        seconds: float,
        write: Sink | None = None,
    ) -> Json:
        if self._is_plain:
            call = plain_http.call
        else:
            from taskbell_client.urllib_http import call
        headers = {"Authorization": f"Bearer {self._token}", "User-Agent": "taskbell-client", **headers}
        is_writing = False
        try:
            with call(method, self._url + route, headers, data, seconds) as (status, found, pieces):
                if write and status == 200 and found.get("content-type") == "application/octet-stream":
                    for piece in pieces:
                        is_writing = True
                        write(piece)
                        is_writing = False
                    return {}
                answer = _parsed(b"".join(pieces))
        except (OSError, ValueError) as error:
            if is_writing:
                raise
            raise NoAnswer(f"{self._url} cannot be reached: {getattr(error, 'reason', error)}.") from error
        if status < 300 and not write and _ANSWER_KEYS.intersection(answer):
            return answer
        # Only the service's own word is final. Anything else may be a proxy or a login page on the way.
        reason = answer.get("error") if isinstance(answer.get("error"), str) else None
        if status == _TOO_MANY:
            pause = _seconds_in(found.get("retry-after", ""))
            raise RateLimited(reason or f"{self._url} takes no more calls for now.", pause)
        if status == _TOO_LARGE or (reason and 400 <= status < 500 and status != 408):
            raise Refused(status, reason or "It is too large for a proxy on the way.")
        raise (
            Unreachable(reason)
            if reason
            else NoAnswer(f"{self._url} answered HTTP {status}, and not as Taskbell does.")
        )


class LocalTransport(HttpTransport):
    """The service of a state folder. It is looked for at each call, since it may start later.

    It uses TASKBELL_TOKEN, or else the folder's operator token. With `as_operator`, the folder's comes first.
    With `masks_logs`, the caller knows the folder's secrets, so the service need not mask a long log once more.
    """

    def __init__(self, folder: Path, *, as_operator: bool = False, masks_logs: bool = False) -> None:
        if masks_logs:
            self._own_routes = {**self._own_routes, LOG: ("masked-log",)}
        self._folder = folder
        self._as_operator = as_operator
        self._is_plain = True

    @staticmethod
    def is_set_up_in(folder: Path) -> bool:
        return (folder / "taskbell.toml").exists() or (folder / "serve.lock").exists()

    def _call(
        self,
        method: str,
        route: str,
        data: bytes | IO[bytes],
        headers: dict[str, str],
        seconds: float,
        write: Sink | None = None,
    ) -> Json:
        if not (url := local_url(self._folder)):
            raise NoAnswer(f"No service is running on {self._folder}.")
        given, stored = os.environ.get("TASKBELL_TOKEN", "").strip(), ""
        with suppress(OSError, ValueError):
            stored = (self._folder / "operator-token").read_text(encoding="utf-8-sig").strip()
        self._url, self._token = url, (stored or given) if self._as_operator else (given or stored)
        try:
            return super()._call(method, route, data, headers, seconds, write)
        except Refused as refusal:
            if refusal.status == UNAUTHORIZED and self._as_operator:
                raise NoAnswer(f"The service on {self._folder} has another operator token.") from refusal
            raise


def local_url(folder: Path) -> str | None:
    """The URL of the service that is running on a state folder. While it is down, anyone may hold its port."""
    with suppress(OSError, ValueError), (folder / URL_FILE).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().strip().replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    return None


def task_route(*parts: str) -> str:
    return "/v1/tasks/" + "/".join(quote(part, safe="", errors="replace") for part in parts)


def _seconds_in(retry_after: str) -> float:
    return max(1.0, float(retry_after)) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after) else 1.0


def _parsed(body: bytes) -> Json:
    try:
        answer = json.loads(body)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
