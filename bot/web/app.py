"""Put the API and the Control UI together, and serve them inside the service's own event loop."""

import asyncio
import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from bot.errors import CommandError
from bot.loops import keep_running, stop, wait_for
from bot.settings.model import HttpSettings
from bot.settings.provider import SettingsProvider
from bot.validation import describe
from bot.web import flow_routes, message_routes, metrics, runner_routes, task_routes
from bot.web.connections import KEEP_ALIVE_SECONDS, Connections
from bot.web.guard import UI_ROOT, Guard, refusal
from bot.web.inlets.routing import Inlets
from bot.web.readiness import Readiness
from bot.web.ui.app import create_ui
from bot.web.ui.changes import Changes
from bot.web.ui.links import HOME
from ledger.database import Ledger
from ledger.errors import LedgerError


def create_app(settings: SettingsProvider, ledger: Ledger, operator_token: str) -> FastAPI:
    app = FastAPI(
        title="Taskbell",
        version=version("taskbell"),
        docs_url=None,  # Both of these pages load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.ledger = ledger
    app.add_middleware(Guard, ledger=ledger, operator_token=operator_token)
    app.add_middleware(Inlets, ledger=ledger)
    app.include_router(task_routes.router)
    app.include_router(task_routes.batch_router)
    app.include_router(flow_routes.router)
    app.include_router(message_routes.router)
    app.include_router(metrics.router)
    app.include_router(runner_routes.router)
    app.state.changes = Changes(settings.open_ledger())
    app.mount(UI_ROOT, create_ui(settings, ledger, app.state.changes))

    @app.get(UI_ROOT, include_in_schema=False)
    async def control_ui() -> RedirectResponse:
        return RedirectResponse(HOME)

    @app.get("/healthz")
    async def health() -> dict[str, bool]:
        """The process answers. It does not ask the ledger."""
        return {"ok": True}

    readiness = Readiness(ledger)

    @app.get("/readyz", responses={503: {"description": "The ledger cannot be written."}})
    async def ready(response: Response) -> dict[str, bool]:
        """This node can write to its ledger."""
        is_ready = await readiness.check()
        response.status_code = 200 if is_ready else 503
        return {"ok": is_ready}

    @app.exception_handler(LedgerError)
    async def refused(_: Request, error: LedgerError) -> Response:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"error": describe(error.errors())}, 400)

    @app.exception_handler(HTTPException)
    async def no_such_call(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse(
            {"error": f"{error.detail}. /openapi.json lists the calls."}, error.status_code, error.headers
        )

    return app


def listen(settings: HttpSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {settings.port} on {settings.host} is already in use. Stop what holds it, or set another"
        else:
            problem = f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). Check the host and"
        raise CommandError(f"{problem} port under [http] in the settings.") from None
    # asyncio leaves this off on a socket that it did not make, and each answer's body then waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        self._told_to_exit = asyncio.Event()
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=5,
            )
        )
        self._changes: Changes = app.state.changes
        self._accepting: list[asyncio.Task[None]] = []
        self._connections = Connections(self)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])  # asyncio would accept connections until no file could be opened.
        for listener in sockets or ():
            accept = partial(self._connections.accept, listener)
            self._accepting.append(asyncio.create_task(keep_running("Accepting connections", accept)))

    @property
    def should_exit(self) -> bool:
        return self._told_to_exit.is_set()

    @should_exit.setter
    def should_exit(self, wanted: bool) -> None:
        if wanted:
            self._told_to_exit.set()

    async def main_loop(self) -> None:
        """Tick once a second, which is all that the Date header needs. uvicorn's own loop wakes ten times as often."""
        while not await self.on_tick(0):
            self._connections.close_overdue()
            await wait_for(self._told_to_exit, 1)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._accepting:
            await stop(task)
        await self._changes.close()  # An event stream never ends by itself, and would be waited for.
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave the signals to the service, which decides when to stop."""
        yield
