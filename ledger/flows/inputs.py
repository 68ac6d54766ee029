"""Turn the JSON Schema of an `input` step into a question, and the answer into a value that fits the schema."""

from typing import Any

from ledger.approvals import Approval
from ledger.errors import Invalid
from ledger.flows import environment
from ledger.flows.references import as_text
from ledger.forms.fields import Field, FieldType
from ledger.questions import answers
from ledger.questions.answers import Expected
from taskbell_client.masking import MASK

MAX_FIELDS = 25
_ONLY_FIELD = "value"
_TYPES = {str: FieldType.STRING, bool: FieldType.BOOLEAN, int: FieldType.INTEGER, float: FieldType.NUMBER}


def expected(schema: dict[str, Any], defaults: Any) -> Expected:
    """One value from a short list is a choice, one text is typed, and all else is a form."""
    answers.check_schema(schema)
    if not _is_object(schema):
        if "enum" not in schema and schema.get("type") == "string" and defaults is None and "default" not in schema:
            return Expected.text(schema)
        schema, defaults = {"properties": {_ONLY_FIELD: schema}, "required": [_ONLY_FIELD]}, {_ONLY_FIELD: defaults}
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if not 0 < len(properties) <= MAX_FIELDS:
        raise Invalid(f"A form needs from 1 to {MAX_FIELDS} `properties` in its schema.")
    if not isinstance(defaults, dict | None):
        raise Invalid("`defaults` must be a mapping of fields to values.")
    if unknown := [name for name in (*required, *(defaults or ())) if name not in properties]:
        raise Invalid(f"The schema has no property {unknown[0][:64]}.")
    fields = [_field(name, own, (defaults or {}).get(name), name in required) for name, own in properties.items()]
    only = fields[0]
    are_buttons = len(only.choices) <= answers.MAX_CHOICES and all(
        0 < len(c) <= answers.CHOICE_WIDTH for c in only.choices
    )
    if len(fields) == 1 and only.choices and only.required and are_buttons:
        return Expected.choice(only.choices)
    return Expected.form(fields, schema)


def response(schema: dict[str, Any], defaults: Any, answer: Any) -> Any:
    if isinstance(answer, dict):
        return answer if _is_object(schema) else answer[_ONLY_FIELD]
    if not expected(schema, defaults).choices:
        return answer
    name, own = next(iter(schema["properties"].items())) if _is_object(schema) else (None, schema)
    value = next(each for each in own["enum"] if as_text(each) == answer)
    return value if name is None else {name: value}


def secrets_in(question: Approval) -> list[str]:
    """Return what was given for the secret fields of a form."""
    return list(filter(None, (as_text(question.answer.get(field.name)) for field in question.fields if field.secret)))


def _is_object(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "object" or "properties" in schema


def _field(name: str, schema: Any, default: Any, required: bool) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    choices = [each for each in schema.get("enum", ()) if each is not None]
    written = schema.get("type") or (_TYPES.get(type(choices[0]), "object") if choices else FieldType.STRING)
    kinds = [kind for kind in (written if isinstance(written, list) else [written]) if kind in set(FieldType)]
    if not kinds:
        raise Invalid(f"A person cannot be asked for {name[:64]}: a field is a string, number, integer or boolean.")
    default = schema.get("default") if default is None else default
    is_secret = environment.shown({name: "x"})[name] == MASK or schema.get("format") == "password"
    field = Field(
        name,
        schema.get("title", ""),
        schema.get("description", ""),
        FieldType(kinds[0]),
        tuple(map(as_text, choices)),
        None if default is None else as_text(default),
        required,
        is_secret or bool(schema.get("writeOnly")),
    )
    if field.default is not None:
        field.parse(field.default)
    return field
