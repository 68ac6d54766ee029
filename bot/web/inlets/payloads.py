"""The field types that GitHub's and GitLab's payloads share."""

import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ledger.timing import SECOND


def _instant(written: object) -> int:
    """Read ISO 8601, or GitLab's `2026-01-02 03:04:05 UTC`. A missing time is 0."""
    if not written:
        return 0
    moment = datetime.fromisoformat(re.sub(r" (?=[+-][0-9]{4}$)| UTC$", "", str(written)))
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * SECOND)


Id = Annotated[int, Field(ge=0, lt=2**63)]
Instant = Annotated[int, BeforeValidator(_instant)]
Text = Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]
Link = Annotated[Text, AfterValidator(lambda url: url if re.fullmatch(r"https?://[!-~]{1,280}", url) else "")]
