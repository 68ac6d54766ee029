"""Put the Control UI together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bot.operations.calls import http_status
from bot.settings.provider import SettingsProvider
from bot.validation import describe
from bot.web.ui import access, actions, check_pages, flow_pages, job_pages, service_pages, task_pages
from bot.web.ui.changes import Changes
from bot.web.ui.links import HOME
from bot.web.ui.rendering import render
from ledger.database import Ledger
from ledger.errors import LedgerError, Unavailable
from ledger.people import sign_ins
from ledger.people.tokens import digest_of

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form would send `Origin: null`.
    "X-Content-Type-Options": "nosniff",
}


def create_ui(settings: SettingsProvider, ledger: Ledger, changes: Changes) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.settings, app.state.ledger, app.state.changes = settings, ledger, changes
    app.state.sealing_key = settings.folder.operator_token().encode()
    # Cookies ignore ports, so two services on one host need two names.
    app.state.cookie_name = f"taskbell_{digest_of(str(settings.folder.path))[:8]}"
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.include_router(access.router)
    for buttons in (actions.router, check_pages.actions_router):
        app.include_router(buttons, dependencies=[Depends(access.require_intent)])
    for pages in (
        _router,
        task_pages.router,
        flow_pages.router,
        check_pages.router,
        job_pages.router,
        service_pages.router,
    ):
        app.include_router(pages, dependencies=[Depends(access.require_session)])

    @app.exception_handler(access.SignedOut)
    async def signed_out(request: Request, error: access.SignedOut) -> Response:
        return _problem(request, 401, str(error), "signed_out.html")

    @app.exception_handler(LedgerError)
    async def refused(request: Request, error: LedgerError) -> Response:
        return _problem(request, http_status(error), str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return _problem(request, 400, describe(error.errors()))

    @app.exception_handler(HTTPException)
    async def no_such_page(request: Request, error: HTTPException) -> Response:
        return _problem(request, error.status_code, "There is no such page.")

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, _: ClientDisconnect) -> Response:
        return _problem(request, 400, "The form was cut short.")

    return _with_protective_headers(app)


def _problem(request: Request, status: int, message: str, template: str = "problem.html") -> Response:
    if actions.is_from_script(request):
        return JSONResponse({"message": message}, status)
    return render(request, template, status, message=message)


def _with_protective_headers(app: ASGIApp) -> ASGIApp:
    async def protected(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return protected


_router = APIRouter()


@_router.get("/")
async def home() -> Response:
    return RedirectResponse(HOME)


@_router.get("/events")
async def events(request: Request) -> Response:
    """Stream an event for each change. It carries no data: the page reloads itself, so it can miss nothing."""
    state = request.app.state

    async def stream() -> AsyncIterator[str]:
        with suppress(Unavailable):  # The page connects again.
            async with aclosing(state.changes.follow()) as changes:
                async for _ in changes:
                    yield "data: changed\n\n"
                    if not await state.ledger.read(sign_ins.is_signed_in, access.session_secret(request)):
                        return

    # Without this header, nginx holds the events back.
    return StreamingResponse(stream(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
