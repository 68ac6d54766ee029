"""The `[agents.NAME]` and `[media.KIND]` tables."""

from typing import Annotated, Literal

from pydantic import Field

from bot.settings.tables import Duration, Table, matching
from ledger.timing import MINUTE

MediaKind = Literal["image", "music", "video"]
ToolKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]
VariableName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "List only the names of variables to pass on.")]


class AgentSettings(Table):
    command: tuple[str, ...] = Field(min_length=1, repr=False)
    cwd: str | None = None
    env: tuple[VariableName, ...] = ()
    allow: tuple[str, ...] | None = None
    mode: str | None = Field(default=None, min_length=1)
    auto_allow: tuple[ToolKind, ...] = ()
    concurrency: int = Field(default=1, ge=1, le=100)
    timeout: Duration = 0


class MediaSettings(Table):
    command: str | tuple[str, ...] = Field(min_length=1, repr=False)
    timeout: Duration = 30 * MINUTE
    concurrency: int = Field(default=2, ge=1, le=100)
