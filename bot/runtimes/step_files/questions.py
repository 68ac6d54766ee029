"""Read the steps that wait: for an approval, for a person's values, or for a time or an event."""

import re
from dataclasses import replace

from bot.runtimes.step_files import values
from bot.runtimes.step_files.keys import entries
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.references import Scope
from bot.runtimes.step_files.tree import Node, StepFileError
from bot.settings.arguments import variable_for
from ledger.approvals import Approvers
from ledger.directory import People
from ledger.errors import Invalid, LedgerError
from ledger.flows import inputs
from ledger.flows.conditions import FLAGS
from ledger.flows.plan import Gate, Wait
from ledger.flows.questions import listed
from ledger.flows.references import Text
from taskbell_client.durations import parse_duration

_MAX_DURATION = 100
_MAX_COUNT = 25
_WHO = ("approvers", "required_approver", "requiredApprover")
_NOT_SELF = ("require_different_approver", "requireDifferentApprover")
_APPROVAL_KEYS = ("prompt", "preview", "items", *_WHO, "self_approve", *_NOT_SELF, "count", "timeout", "description")
_INPUT_KEYS = ("prompt", "responseSchema", "defaults", "approvers", "timeout", "description")


class QuestionReader:
    def __init__(self, people: People, problems: Problems, scope: Scope) -> None:
        self._people = people
        self._problems = problems
        self._scope = scope

    def approval(self, node: Node) -> Gate | None:
        if isinstance(node.value, str):
            written = node.value.strip().lower()
            if written and FLAGS.get(written, True):
                return Gate(() if written == "required" or written in FLAGS else self._shown(node, "The prompt"))
            if node.is_quoted or node.value not in ("false", "False", "FALSE"):
                raise StepFileError(
                    node.line,
                    f"`approval: {written}` is ambiguous: Lobster would ask, with that word as the question. "
                    "Write `required` to ask, or `false` with no quotes not to."
                    if written
                    else "`approval` is empty. Give it a value, or leave it out.",
                )
            return None
        keys = entries(node, "`approval`", _APPROVAL_KEYS, self._problems)
        gate = self._question(node, keys)
        with self._problems.noted():
            if "preview" in keys:
                gate = replace(gate, preview=self._shown(keys["preview"], "`preview`"))
            elif "items" in keys:
                keys["items"].items("`items`")
                gate = replace(gate, preview=self._scope.parts(listed(keys["items"].as_json()), node.line, masked=True))
        return gate

    def input(self, node: Node) -> Gate:
        keys = entries(node, "`input`", _INPUT_KEYS, self._problems)
        gate = self._question(node, keys)
        if not {"prompt", "responseSchema"} <= keys.keys():
            raise StepFileError(node.line, "`input` needs a `prompt` and a `responseSchema`.")
        schema = values.schema(keys["responseSchema"], "`responseSchema`")
        defaults = self._defaults(keys["defaults"]) if "defaults" in keys else None
        try:
            inputs.expected(schema, defaults)
        except LedgerError as error:
            raise StepFileError(keys["responseSchema"].line, str(error)) from None
        return replace(gate, schema=schema, defaults=defaults)

    def _defaults(self, node: Node) -> object:
        if isinstance(node.value, dict):
            return {name: self._defaults(value) for name, value in node.value.items()}
        if isinstance(node.value, list):
            return list(map(self._defaults, node.value))
        return None if node.value is None else self._scope.fixed_text(node, "A default")

    def _question(self, node: Node, keys: dict[str, Node]) -> Gate:
        gate, approvers, noted = Gate(), Approvers(), self._problems.noted
        with noted():
            values.refuse_empty(node, keys, (*_WHO, "self_approve", *_NOT_SELF, "count"))
        with noted():
            gate = Gate(self._shown(keys["prompt"], "The prompt") if "prompt" in keys else ())
        with noted():
            if named := values.either(keys, *_WHO):
                names = named.value if isinstance(named.value, list) else [named]
                approvers = Approvers(list(map(self._person, names)))
        with noted():
            if own := values.either(keys, "self_approve", *_NOT_SELF):
                approvers = replace(approvers, self_approve=values.flag(own, "This") == ("self_approve" in keys))
        with noted():
            if "count" in keys:
                approvers = replace(approvers, count=values.number(keys["count"], "`count`", 1, _MAX_COUNT))
        with noted():
            gate = replace(gate, timeout=self._duration(keys["timeout"]) if "timeout" in keys else None)
        return replace(gate, approvers=approvers)

    def _shown(self, node: Node, what: str) -> Text:
        return self._scope.text(node, what, strict=True, masked=True)

    def _person(self, node: Node) -> str:
        written = node.text("An approver").strip()
        for name in self._scope.arguments:
            if written in (f"${variable_for(name)}", f"${variable_for(name, 'LOBSTER_ARG_')}"):
                written = f"${{{name}}}"
        if not (name := self._scope.fixed_text(replace(node, value=written), "An approver").strip()):
            raise StepFileError(node.line, f"The approver {written} is empty. Name a person, or leave the key out.")
        try:
            self._people.references([name])
        except Invalid as error:
            raise StepFileError(node.line, str(error)) from None
        return name

    def wait(self, node: Node) -> Wait:
        if isinstance(node.value, str):
            is_duration = self._scope.fixed_text(node, "`wait`").strip()[:1].isdigit()
            return Wait(self._duration(node)) if is_duration else Wait(event=self._event(node))
        keys = entries(node, "`wait`", ("event", "timeout"), self._problems)
        if "event" not in keys:
            raise StepFileError(
                node.line, "`wait` is a duration, an event's name, or a mapping with `event` and `timeout`."
            )
        return Wait(self._duration(keys["timeout"]) if "timeout" in keys else None, self._event(keys["event"]))

    def _event(self, node: Node) -> str:
        if not re.fullmatch(r"[A-Za-z][\w.:-]{0,99}", name := self._scope.fixed_text(node, "An event").strip()):
            raise StepFileError(
                node.line, f"{name[:100]!r} is neither a duration nor an event's name, which is one word."
            )
        return name

    def _duration(self, node: Node) -> int:
        if len(written := self._scope.fixed_text(node, "A duration")) > _MAX_DURATION:
            raise StepFileError(node.line, "This is too long to be a duration. Write it like 90s, 30m, 1h30m or 2d.")
        try:
            return max(1, parse_duration(written))
        except ValueError as error:
            raise StepFileError(node.line, str(error)) from None
