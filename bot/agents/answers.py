"""Check an agent's answer against the JSON Schema that a flow asked for."""

import json
import re
from typing import Any

from bot.operations import bounded, schemas


def request_for(schema: Any) -> str:
    fitting = "" if schema is None else f", which must fit this JSON Schema:\n{json.dumps(schema)}"
    return f"Answer with one JSON value and nothing else{fitting or '.'}"


async def as_json(answer: str, schema: Any) -> str:
    """Return the answer as valid JSON, or raise `ValueError` with what is wrong."""
    try:
        return await bounded.call(_checked, answer, schema)
    except bounded.TooCostly:
        raise ValueError(
            f"checking it took over {bounded.SECONDS}s or too much memory, as a slow `pattern` in the schema can"
        ) from None


def _checked(answer: str, schema: Any) -> str:
    from jsonschema.exceptions import best_match

    fenced = re.findall(r"```(?:json)?\s*\n(.*?)```", answer, re.DOTALL)
    try:
        value = json.loads(fenced[-1] if fenced and not answer.startswith(("{", "[")) else answer)
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if error := best_match(schemas.errors_in(value, {} if schema is None else schema)):
        raise ValueError(
            f"it does not fit the schema at {error.json_path}: {error.validator} {json.dumps(error.validator_value)}"
        )
    return text
