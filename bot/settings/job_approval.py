"""A job's `approval`: true, a question, a list of approvers, or a table."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from bot.settings.tables import Duration, Table


class ApprovalSettings(Table):
    prompt: str = Field(default="", max_length=1000)
    approvers: tuple[str, ...] | None = None
    self_approve: bool = True
    count: int = Field(default=1, ge=1, le=20)
    timeout: Duration = 0


def _as_table(written: object) -> object:
    match written:
        case False:
            return None
        case True | "required":
            return {}
        case str():
            return {"prompt": written}
        case list():
            return {"approvers": written}
    return written


JobApproval = Annotated[ApprovalSettings | None, BeforeValidator(_as_table)]
