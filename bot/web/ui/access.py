"""Signing in and out, and the checks that every page and every action pass."""

import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from bot.operations.calls import Caller
from bot.web.common import TheLedger
from bot.web.guard import UI_ROOT, read_body
from bot.web.ui.links import HOME, SIGN_IN
from bot.web.ui.rendering import render
from ledger.errors import Forbidden
from ledger.people import sign_ins
from ledger.timing import SECOND

_MAX_FORM_BYTES = 256 * 1024
_SEAL_LENGTH = 64
_OUT_OF_DATE = "That form is out of date, so nothing was done. Reload the page and try again."

router = APIRouter()


class SignedOut(Exception):
    pass


def session_secret(request: Request) -> str:
    return request.cookies.get(request.app.state.cookie_name, "")


async def require_session(request: Request, ledger: TheLedger) -> None:
    secret = session_secret(request)
    if not await ledger.read(sign_ins.is_signed_in, secret):
        raise SignedOut("You are not signed in.")
    request.state.caller = Caller()  # The server then keeps the connection open.
    request.state.csrf = _sealed(request, _of_this_sign_in(request))


def _of_this_sign_in(request: Request) -> str:
    return hmac.new(session_secret(request).encode(), b"csrf", "sha256").hexdigest()


def _sealed(request: Request, text: str) -> str:
    """Make a CSRF token: a signature that shows that we gave it out, and then `text`, which ties it to one sign-in."""
    return hmac.new(request.app.state.sealing_key, f"csrf {text}".encode(), "sha256").hexdigest() + text


def _is_of_this_sign_in(request: Request, token: str) -> bool:
    return hmac.compare_digest(token[_SEAL_LENGTH:].encode(), _of_this_sign_in(request).encode())


def _is_from_our_own_page(request: Request) -> bool:
    # Sec-Fetch-Site is right even where a proxy rewrites Host, but browsers send it only over TLS and on loopback.
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    hosts = {request.headers.get(name) for name in ("host", "x-forwarded-host")} - {None, ""}
    return request.headers.get("origin", "").partition("://")[2] in hosts


async def _own_form(request: Request) -> dict[str, str]:
    if not _is_from_our_own_page(request):
        raise Forbidden("That request did not come from Taskbell's own page, so nothing was done.")
    body = await read_body(request, _MAX_FORM_BYTES, "That form is too large.")
    return dict(parse_qsl(body.decode(errors="replace")))


OwnForm = Annotated[dict[str, str], Depends(_own_form)]


async def require_intent(request: Request, _: Annotated[None, Depends(require_session)], form: OwnForm) -> None:
    if not _is_of_this_sign_in(request, form.get("csrf", "")):
        raise Forbidden(_OUT_OF_DATE)


@router.get("/sign-in")
async def offer_sign_in(request: Request, code: str = "") -> Response:
    """Show a page that posts the code. The GET changes nothing, so a link previewer cannot use the code up."""
    if not code:
        raise SignedOut("You are not signed in.")
    return render(request, "sign_in.html", code=code)


@router.post("/sign-in")
async def sign_in(request: Request, ledger: TheLedger, form: OwnForm) -> Response:
    answer = RedirectResponse(HOME, 303)
    if secret := await ledger.write(sign_ins.redeem, form.get("code", "")):
        await ledger.write(sign_ins.sign_out, session_secret(request))  # It must not outlive the new one.
        answer.set_cookie(
            request.app.state.cookie_name,
            secret,
            max_age=sign_ins.SESSION_LASTS // SECOND,
            path=UI_ROOT,
            # Behind a proxy, only the browser knows that it speaks TLS.
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="lax",
        )
    elif not await ledger.read(sign_ins.is_signed_in, session_secret(request)):
        raise SignedOut("That link has been used, or has expired.")
    return answer


@router.post("/sign-out")
async def sign_out(request: Request, ledger: TheLedger, form: OwnForm) -> Response:
    """End the sign-in. Any CSRF token of ours will do, since a tab from an earlier sign-in has an older one."""
    token = form.get("csrf", "")
    is_ours = hmac.compare_digest(token.encode(), _sealed(request, token[_SEAL_LENGTH:]).encode())
    if not (is_ours or _is_of_this_sign_in(request, token)):
        raise Forbidden(_OUT_OF_DATE)
    await ledger.write(sign_ins.sign_out, session_secret(request))
    answer = RedirectResponse(SIGN_IN, 303)
    answer.delete_cookie(request.app.state.cookie_name, path=UI_ROOT)
    return answer
