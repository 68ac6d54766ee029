"""The templates, and the words and links that they may use."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from bot.presentation import flow_cards, phrases
from bot.web.ui.links import link
from ledger.delivery import results
from ledger.tasks.subject import Subject
from ledger.timing import SECOND, spell_duration
from taskbell_client.text import clip, plural


def page_of(subject: Subject) -> str:
    return link(f"{subject.noun}s", subject.ref)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    link=link, page_of=page_of, phrases=phrases, flow_cards=flow_cards, plural=plural, results=results
)
_templates.filters.update(
    clip=clip,
    duration=spell_duration,
    spoken=lambda name: name.replace("_", " "),
    utc=lambda instant: datetime.fromtimestamp(instant // SECOND, UTC),
)


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    ledger = request.app.state.ledger
    rules = ledger.rules()
    always = {"csrf": getattr(request.state, "csrf", None), "people": rules.people, "timing": rules.timing}
    return HTMLResponse(_templates.get_template(template).render(**always, now=ledger.clock(), **values), status_code)
