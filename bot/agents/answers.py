"""Check an agent's answer against the JSON Schema that a flow asked for."""

import json
import re
from typing import Any

from bot.agents import bounded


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
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    fenced = re.findall(r"```(?:json)?\s*\n(.*?)```", answer, re.DOTALL)
    try:
        value = json.loads(fenced[-1] if fenced and not answer.startswith(("{", "[")) else answer)
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    try:
        # With an empty registry, a $ref never makes us fetch anything.
        jsonschema.validate(value, {} if schema is None else schema, registry=Registry())
    except jsonschema.ValidationError as error:
        raise ValueError(
            f"it does not fit the schema at {error.json_path}: {error.validator} {json.dumps(error.validator_value)}"
        ) from None
    except Unresolvable as error:
        raise ValueError(f"the schema's $ref {error.ref} is not inside it") from None
    except (jsonschema.SchemaError, re.error) as error:
        raise ValueError(f"the schema is not valid: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ValueError("it nests too deep, or the schema's $ref leads to itself") from None
    return text
