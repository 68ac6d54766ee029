"""Report to a service over HTTP."""

import http.client
import json
import os
import re
import ssl
import tomllib
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from taskbell_client.transport import Action, Json, RateLimited, Refused, Unreachable

_CALL_SECONDS = 8  # More than the service waits for a locked ledger, so that its own reason comes through.
_UPLOAD_SECONDS = 60
_TOO_LARGE = 413
_TOO_MANY = 429


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the token to another address."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class _Connection(http.client.HTTPConnection):
    """A server that refuses a file answers and hangs up before it has all of it. That answer must still be read."""

    def endheaders(self, *args: Any, **kwargs: Any) -> None:
        self.connect()  # First, so that a failure to connect is not taken for such a hang-up.
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            super().endheaders(*args, **kwargs)


class _SecureConnection(_Connection, http.client.HTTPSConnection):
    pass


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Connection, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_SecureConnection, request)


class HttpTransport:
    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"https?://[!-~]+", url) or "@" in url:
            raise ValueError("TASKBELL_URL must look like https://taskbell.example.com, with no user or password.")
        if not re.fullmatch(r"[!-~]+", token):
            raise ValueError("TASKBELL_URL needs TASKBELL_TOKEN, as printed by `taskbell tokens add`.")
        self._url = url.rstrip("/")
        self._token = token
        self._opener = urllib.request.build_opener(_NoRedirects, _Handler)

    def create(self, body: Json, key: str) -> Json:
        return self._send("POST", "/v1/tasks", body, {"Idempotency-Key": key})

    def report(self, task_id: str, action: Action, body: Json) -> Json:
        return self._send("POST", f"/v1/tasks/{quote(task_id, safe='')}/{action}", body, {})

    def upload(self, task_id: str, name: str, path: Path) -> None:
        route = f"/v1/tasks/{quote(task_id, safe='')}/files/{quote(name, safe='')}"
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(path.stat().st_size)}
        with path.open("rb") as file:
            self._call("PUT", route, file, headers, _UPLOAD_SECONDS)

    def create_flow(self, body: Json, key: str) -> Json:
        return self._send("POST", "/v1/flows", body, {"Idempotency-Key": key})

    def patch_flow(self, flow_id: str, body: Json) -> Json:
        return self._send("PATCH", f"/v1/flows/{quote(flow_id, safe='')}", body, {})

    def close(self) -> None:
        """Each call has a connection of its own."""

    def _send(self, method: str, route: str, body: Json, headers: dict[str, str]) -> Json:
        data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        return self._call(method, route, data, {"Content-Type": "application/json", **headers}, _CALL_SECONDS)

    def _call(self, method: str, route: str, data: bytes | IO[bytes], headers: dict[str, str], seconds: float) -> Json:
        headers = {"Authorization": f"Bearer {self._token}", "User-Agent": "taskbell-client", **headers}
        try:
            request = urllib.request.Request(self._url + route, data, headers, method=method)
            try:
                response = self._opener.open(request, timeout=seconds)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                status, answer = response.status, _parsed(response.read())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Unreachable(f"{self._url} cannot be reached: {getattr(error, 'reason', error)}.") from error
        if status < 300 and ("taskId" in answer or "flowId" in answer):
            return answer
        # Only the service's own word is final. Anything else may be a proxy or a login page on the way.
        reason = answer.get("error") if isinstance(answer.get("error"), str) else None
        if status == _TOO_MANY:
            pause = response.headers.get("Retry-After", "")
            raise RateLimited(reason or f"{self._url} takes no more calls for now.", _seconds_in(pause))
        if status == _TOO_LARGE or (reason and 400 <= status < 500 and status != 408):
            raise Refused(status, reason or "It is too large for a proxy on the way.")
        raise Unreachable(reason or f"{self._url} answered HTTP {status}, and not as Taskbell does.")


class LocalTransport(HttpTransport):
    """The service of a state folder, as its operator. It is looked for at each call, since it may start later."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opener = urllib.request.build_opener(_NoRedirects, _Handler, urllib.request.ProxyHandler({}))

    @staticmethod
    def is_set_up_in(folder: Path) -> bool:
        return (folder / "taskbell.toml").exists() or (folder / "serve.lock").exists()

    def _call(self, method: str, route: str, data: bytes | IO[bytes], headers: dict[str, str], seconds: float) -> Json:
        try:
            # While the service is down anyone may hold its port, and must not be handed the token.
            os.kill(int((self._folder / "serve.lock").read_text()), 0)
            self._token = os.environ.get("TASKBELL_TOKEN", "").strip() or self._read("operator-token").strip()
            listening = tomllib.loads(self._read("taskbell.toml")).get("http", {})
            host, port = listening.get("host", "127.0.0.1"), listening.get("port", 8765)
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            self._url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise Unreachable(f"No service is running on {self._folder}.") from error
        return super()._call(method, route, data, headers, seconds)

    def _read(self, name: str) -> str:
        path = self._folder / name
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""


def _seconds_in(retry_after: str) -> float:
    return max(1.0, float(retry_after)) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after) else 1.0


def _parsed(body: bytes) -> Json:
    try:
        answer = json.loads(body)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
