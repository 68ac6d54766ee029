"""Find the secrets that a step has printed for later steps.

That output is stored unmasked, and a question may show it. The flow is told only the secrets that are in it, so that
the ledger and its backups hold no others.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from taskbell_client.masking import spellings
from taskbell_client.scrubbing import printable

_SHOWN_BYTES = 4 * 1024 * 1024  # No reference or preview reaches further.
_JSON_ESCAPES = r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+'


def printed_in(output: Path, secrets: Iterable[str]) -> list[str]:
    """Return those lines of the secrets that the output has, in any spelling."""
    lines = {line: spellings([line]) for secret in secrets for line in secret.splitlines()}
    if not lines:
        return []
    with output.open("rb") as file:
        text = file.read(_SHOWN_BYTES).decode(errors="replace")
    # Encoders differ in what they escape, and a reference to a field shows it unescaped.
    unescaped = re.sub(_JSON_ESCAPES, lambda found: json.loads(f'"{found[0]}"'), text)
    views = [printable(each) for each in {text, unescaped}]
    return [line for line, forms in lines.items() if any(form in view for form in forms for view in views)]
