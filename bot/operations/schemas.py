"""Check a value against a user's JSON Schema. The schema decides what that costs, so this runs in `bounded.call`."""

import json
import re
from typing import Any

_RULES = {
    "minimum": "be at least {}",
    "maximum": "be at most {}",
    "exclusiveMinimum": "be more than {}",
    "exclusiveMaximum": "be less than {}",
    "multipleOf": "be a multiple of {}",
    "minLength": "have {} or more characters",
    "maxLength": "have {} or fewer characters",
    "minItems": "have {} or more items",
    "maxItems": "have {} or fewer items",
    "uniqueItems": "have no item twice",
    "pattern": "match the pattern {}",
    "const": "be {}",
}


def errors_in(value: Any, schema: Any) -> list[Any]:
    """Return jsonschema's errors. Raise `ValueError` if the schema itself cannot be used."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = jsonschema.validators.validator_for(schema)
    try:
        validator.check_schema(schema)
        # With an empty registry, a $ref never makes us fetch anything.
        return list(validator(schema, registry=Registry()).iter_errors(value))
    except Unresolvable as error:
        raise ValueError(f"the schema's $ref {error.ref} is not inside it") from None
    except (jsonschema.SchemaError, re.error) as error:
        raise ValueError(f"the schema is not valid: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ValueError("it nests too deep, or the schema's $ref leads to itself") from None


def problem_with_answer(value: Any, schema: Any, titles: dict[str, str], only: str | None) -> str:
    """Say which rule a person's answer breaks, if any, without the value. `only` names the one field to look at."""
    from jsonschema.exceptions import best_match

    errors = [error for error in errors_in(value, schema) if only is None or list(error.path)[:1] == [only]]
    if not errors:
        return ""
    error = best_match(errors)
    name, *inside = list(error.absolute_path) or [""]
    title, limit = titles.get(name, "The answer"), error.validator_value
    written = limit if isinstance(limit, str) else json.dumps(limit, ensure_ascii=False)
    rule = _RULES.get(error.validator, f"fit the rule {error.validator} {{}}").format(written)
    return f"{f'Item {inside[0] + 1} of {title}' if inside else title} must {rule}{'' if limit is written else '.'}"
