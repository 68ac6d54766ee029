"""The base class and the field types of the settings' tables."""

import re
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator, model_validator

from bot.errors import did_you_mean
from taskbell_client.durations import parse_duration

Duration = Annotated[int, BeforeValidator(parse_duration)]


def parse_zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(name).strip())
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. Write it like Europe/Madrid.") from None


Zone = Annotated[ZoneInfo, PlainValidator(parse_zone)]


def matching(pattern: str, message: str) -> AfterValidator:
    # The value stays out of the message, since it may be a secret.
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(message)
        return text

    return AfterValidator(check)


Url = Annotated[str, matching(r"(https?|wss?)://\S+", "It must be a URL."), AfterValidator(lambda url: url.rstrip("/"))]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                hint = did_you_mean(key, cls.model_fields, 0.5) or f" Here you can set {', '.join(cls.model_fields)}."
                raise ValueError(f"There is no setting {key!r}.{hint}")
        return values
