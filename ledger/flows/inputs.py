"""Turn the JSON Schema of an `input` step into a question, and the answer into a value that fits the schema."""

from dataclasses import replace
from functools import reduce
from typing import Any

from ledger.approvals import Approval
from ledger.errors import Invalid
from ledger.flows import environment
from ledger.flows.references import as_text, part_of
from ledger.forms.fields import Field, FieldType
from ledger.questions import answers
from ledger.questions.answers import Expected
from taskbell_client.masking import MASK
from taskbell_client.text import width

MAX_FIELDS = 25
_MAX_REFS = 8
_ONLY_FIELD = "value"
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


def expected(schema: dict[str, Any], defaults: Any) -> Expected:
    """Choose the kind of answer for a schema.

    One value from a short list is a choice, one text is typed, and all else is a form.
    """
    form = _plain(schema, schema)
    if is_one_value := not _is_object(form):
        defaults = {_ONLY_FIELD: defaults}
        form = {"properties": {_ONLY_FIELD: schema}, "required": [_ONLY_FIELD]}
        form |= {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}
    properties, required = form.get("properties", {}), form.get("required", ())
    if not 0 < len(properties) <= MAX_FIELDS:
        raise Invalid(f"A form needs from 1 to {MAX_FIELDS} `properties` in its schema.")
    if not isinstance(defaults, dict | None):
        raise Invalid("`defaults` must be a mapping of fields to values.")
    if unknown := [name for name in (*required, *(defaults or ())) if name not in properties]:
        raise Invalid(f"The schema has no property {unknown[0][:64]}.")
    fields = [
        _field(name, _plain(own, schema), schema, (defaults or {}).get(name), name in required)
        for name, own in properties.items()
    ]
    only = fields[0]
    if len(fields) == 1 and only.required and not only.secret and _fit_buttons(only.options):
        return replace(Expected.choice(only.options), fields=(only,))
    if is_one_value and replace(only, label="", description="") == Field(_ONLY_FIELD):
        return Expected.text(schema)
    return Expected.form(fields, form if is_one_value else schema)


def field_names(schema: dict[str, Any]) -> list[str]:
    """Return the fields that an answer can have. It has none if it is one value."""
    return list(_plain(schema, schema).get("properties", ()))


def response(schema: dict[str, Any], question: Approval) -> Any:
    answer = question.answer
    if question.expects.choices:
        answer = {field.name: field.parse(answer) for field in question.fields}
    return answer[_ONLY_FIELD] if question.fields and not field_names(schema) else answer


def secrets_in(question: Approval) -> list[str]:
    """Return what was given for the secret fields of a form."""
    given = (question.answer.get(field.name) for field in question.fields if field.secret)
    return [text for value in given for text in map(as_text, value if isinstance(value, list) else [value]) if text]


def _is_object(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "object" or "properties" in schema


def _fit_buttons(choices: tuple[str, ...]) -> bool:
    are_short = all(each.strip() and width(each) <= answers.CHOICE_WIDTH and "\n" not in each for each in choices)
    return are_short and 0 < len(choices) <= answers.MAX_CHOICES


def _plain(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Return a schema with what its `$ref`, `allOf`, `anyOf` or `oneOf` says about the kind of value."""
    found = dict(schema) if isinstance(schema, dict) else {}
    for _ in range(_MAX_REFS):
        if ref := found.pop("$ref", None):
            start, *path = str(ref).split("/")
            inner = reduce(part_of, (part.replace("~1", "/").replace("~0", "~") for part in path), root)
            if start != "#" or not isinstance(inner, dict):
                raise Invalid(f"The schema's $ref {str(ref)[:100]} must point inside it, as #/$defs/NAME does.")
        elif not _is_object(found) and (key := next((k for k in ("allOf", "anyOf", "oneOf") if k in found), None)):
            parts = [each for each in found.pop(key) if isinstance(each, dict) and each.get("type") != "null"] or [{}]
            inner = {"enum": [each["const"] for each in parts]} if all("const" in each for each in parts) else parts[0]
        else:
            return found
        found = inner | found
    raise Invalid("The schema's $ref leads to itself, or through too many others.")


def _field(name: str, schema: dict[str, Any], root: dict[str, Any], default: Any, required: bool) -> Field:
    is_list = _kinds(schema)[:1] == ["array"]
    item = _plain(schema.get("items"), root) if is_list else schema
    kinds = [kind for kind in _kinds(item) if kind in set(FieldType)]
    if not kinds:
        raise Invalid(
            f"A person cannot be asked for {name[:64]}: a field is a string, number, integer or boolean, "
            "or a list of one of those."
        )
    default = schema.get("default") if default is None else default
    is_secret = any(each.get("format") == "password" or each.get("writeOnly") for each in (schema, item))
    field = Field(
        name,
        schema.get("title", ""),
        schema.get("description", ""),
        FieldType(kinds[0]),
        tuple(dict.fromkeys(map(as_text, _choices(item)))),
        None if default is None else as_text(default),
        required,
        is_secret or environment.shown({name: "x"})[name] == MASK,
        is_list,
    )
    if field.default is not None:
        field.parse(field.default)
    return field


def _choices(schema: dict[str, Any]) -> list[Any]:
    return [each for each in schema.get("enum", [schema.get("const")]) if each is not None]


def _kinds(schema: dict[str, Any]) -> list[str]:
    """Return the types that a schema allows, whether it states them or not."""
    if written := schema.get("type"):
        return [kind for kind in (written if isinstance(written, list) else [written]) if kind != "null"]
    if kinds := {_TYPES.get(type(each), "object") for each in _choices(schema)}:
        return [next(kind for kind in ("object", "number", "integer", "boolean", "string") if kind in kinds)]
    return ["object" if "properties" in schema else "array" if "items" in schema else "string"]
