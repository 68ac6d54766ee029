"""Report to a service over HTTP."""

import http.client
import json
import re
import urllib.error
import urllib.request
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from taskbell_client.transport import Action, Json, Refused, Unreachable

_CALL_SECONDS = 8  # More than the service waits for a locked ledger, so that its own reason comes through.
_UPLOAD_SECONDS = 60
_TOO_LARGE = 413


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the token to another address."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class HttpTransport:
    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"https?://[!-~]+", url) or "@" in url:
            raise ValueError("TASKBELL_URL must look like https://taskbell.example.com, with no user or password.")
        if not re.fullmatch(r"[!-~]+", token):
            raise ValueError("TASKBELL_URL needs TASKBELL_TOKEN, as printed by `taskbell tokens add`.")
        self._url = url.rstrip("/")
        self._token = token
        self._opener = urllib.request.build_opener(_NoRedirects)

    def create(self, body: Json, key: str) -> Json:
        return self._post("/v1/tasks", body, {"Idempotency-Key": key})

    def report(self, task_id: str, action: Action, body: Json) -> Json:
        return self._post(f"/v1/tasks/{quote(task_id, safe='')}/{action}", body, {})

    def upload(self, task_id: str, name: str, path: Path) -> None:
        route = f"/v1/tasks/{quote(task_id, safe='')}/files/{quote(name, safe='')}"
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(path.stat().st_size)}
        with path.open("rb") as file:
            self._call("PUT", route, file, headers, _UPLOAD_SECONDS)

    def close(self) -> None:
        """Each call has a connection of its own."""

    def _post(self, route: str, body: Json, headers: dict[str, str]) -> Json:
        data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        return self._call("POST", route, data, {"Content-Type": "application/json", **headers}, _CALL_SECONDS)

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
        if status < 300 and "taskId" in answer:
            return answer
        # Only the service's own word is final. Anything else may be a proxy or a login page on the way.
        reason = answer.get("error") if isinstance(answer.get("error"), str) else None
        if status == _TOO_LARGE or (reason and 400 <= status < 500 and status not in (408, 429)):
            raise Refused(status, reason or "It is too large for a proxy on the way.")
        raise Unreachable(reason or f"{self._url} answered HTTP {status}, and not as Taskbell does.")


def _parsed(body: bytes) -> Json:
    try:
        answer = json.loads(body)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
