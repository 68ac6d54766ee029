"""Find the arguments and the references to earlier steps, such as `$build.stdout`, in the texts of a step file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from bot.errors import did_you_mean
from bot.runtimes.step_files import tree
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.tree import Node, StepFileError
from ledger.flows import environment, inputs
from ledger.flows.plan import Step
from ledger.flows.references import Reference, Text, Use, Variable, fixed
from taskbell_client.masking import MASK

ID = r"[\w-]{1,64}"
REFERENCE = re.compile(r"\$([\w-]++)\.(\w++(?:\.\w++)*+)")
PLACEHOLDER = re.compile(r"\$\{([\w-]+)\}")
# How other languages write a reference. Left alone, these would reach the command as text.
_MISWRITTEN = re.compile(r"\$\{\{?\s*(?:steps\.)?([\w-]++)\.(\w++[\w.]*+)\s*\}\}?|\$([\w-]++)\.(\w++[\w.]*+)\[(\d+)\]")
_ASSIGNED = re.compile(r"(?<![\w$-])(\w++)=|\b(?:for|read(?: -r)?|const|let|var) (\w++)")
_EITHER = re.compile(f"{PLACEHOLDER.pattern}|{REFERENCE.pattern}")
_WORD = re.compile(r"(?:(?<![\w$])|(?<=\bas \$))\w+")  # jq makes a variable with `as $name`.
_AFTER_FILE_NAME = ([], *([ending] for ending in ("gz", "xz", "zst", "tmp", "bak", "new", "old", "orig")))
_OUTPUT = ("stdout", "json")
_OF_APPROVAL = ("approved", "approvedBy", "initiatedBy")
_OF_INPUT = ("response", "subject")
_FIELDS = (*_OUTPUT, "skipped", "error", "errorMessage", *_OF_APPROVAL, *_OF_INPUT)
_WITH_PARTS = ("json", *_OF_INPUT)
_OUTCOME_WISHES = ("success", "succeeded", "ok", "failed", "exitCode", "exit_code", "code", "status", "stderr")
# Stands in for a bad reference, or an argument with no value, so that the rest of the file can still be checked.
_UNKNOWN = Reference("", "", ("",))
UNKNOWN: Text = (_UNKNOWN,)


@dataclass(frozen=True)
class Source:
    """What a name in a reference stands for: a step, or a loop's item or index."""

    path: str
    step: Step | None = None  # None also for a step with errors of its own.
    loop_value: str = ""
    is_model_call: bool = False


@dataclass
class Usage:
    """What all the texts of a flow have used so far."""

    outputs: dict[str, bool] = field(default_factory=dict)  # Paths, and whether the output must be JSON.
    filled_in: int = 0
    variables: "count[int]" = field(default_factory=lambda: count(1))


@dataclass(frozen=True)
class Scope:
    """What the texts of one step can see."""

    usage: Usage
    problems: Problems
    arguments: Mapping[str, Text]  # Those of a sub-flow may hold references of the file that calls it.
    all_ids: frozenset[str] = frozenset()
    sources: dict[str, Source] = field(default_factory=dict)
    is_certain: bool = True  # No condition stands between the start of the flow and this step.

    def inner(self, **sources: Source) -> "Scope":
        return replace(self, sources=self.sources | sources)

    def text(self, node: Node, what: str, *, strict: bool = False, masked: bool = False) -> Text:
        """Fill in the arguments, and find the references. With `strict`, `${name}` must be an argument."""
        return self.parts(node.text(what), node.line, what if strict else None, masked=masked)

    def parts(self, text: str, line: int, strict_for: str | None = None, *, masked: bool = False) -> Text:
        parts: list[str | Reference] = []
        position, words = 0, self.words_in(text, line)
        for found in _EITHER.finditer(text):
            parts.append(text[position : found.start()])
            position = found.end()
            if found[1] is None:
                parts.append(self.reference(found[0], line, words) or found[0])
            elif found[1] in self.arguments or strict_for:
                parts += self.argument(found[1], line, strict_for or "", masked=masked)
            else:
                parts.append(found[0])
        parts.append(text[position:])
        whole = fixed(tuple(parts))
        return tuple(filter(None, parts if whole is None else [whole]))

    def fixed_text(self, node: Node, what: str) -> str:
        """Read a text that must be known before anything runs."""
        text = self.text(node, what)
        if _UNKNOWN in text:
            raise StepFileError(node.line, "")  # Its cause is already reported.
        if (known := fixed(text)) is None:
            raise StepFileError(node.line, f"{what} must be known at the start, so it cannot use a step's result.")
        return known

    def argument(self, name: str, line: int, what: str, *, masked: bool = False) -> Text:
        if name not in self.arguments:
            self.problems.add(
                line, f"{what} uses ${{{name}}}, and there is no argument {name}.{did_you_mean(name, self.arguments)}"
            )
            return UNKNOWN
        value = self.arguments[name]
        self.usage.filled_in += sum(len(part if isinstance(part, str) else part.written) for part in value)
        if self.usage.filled_in > tree.MAX_SIZE:
            raise StepFileError(line, "The arguments that are filled in come to more than the limit of 1 MiB.")
        known = fixed(value)
        sample = "a-value-to-come" if known is None else known
        return (MASK,) if masked and environment.shown({name: sample})[name] == MASK else value

    def whole(self, node: Node, what: str) -> Text:
        """Read a text that is often one reference, which must then name a step."""
        written = node.text(what).strip()
        if REFERENCE.fullmatch(written):
            return (self.required(written, node.line),)
        if re.fullmatch(r"\$[\w.\[\]-]+", written):
            raise StepFileError(
                node.line, f"{what} takes $STEP.stdout or $STEP.json, or a part such as $STEP.json.items.0."
            )
        return self.text(node, what)

    def words_in(self, text: str, line: int) -> frozenset[str]:
        """Return the words of a text, with `name=` for each variable that it sets. Note each miswritten reference."""
        if "$" not in text:
            return frozenset()
        assigned = {f"{one or other}=" for one, other in _ASSIGNED.findall(text)}
        for found in _MISWRITTEN.finditer(text):
            name, *fields = filter(None, found.groups())
            is_step = name in self.sources and (found[3] or f"{name}=" not in assigned)
            if is_step and fields[0].partition(".")[0] in (_WITH_PARTS if found[3] else _FIELDS):
                self.problems.add(line, f"{found[0]} is not a reference. Write ${'.'.join((name, *fields))}.")
        return frozenset((*_WORD.findall(text), *assigned))

    def reference(self, written: str, line: int, words: frozenset[str]) -> Reference | None:
        """Return None for what is a variable of the script, such as `$HOME.json`. `words` are those of the script."""
        name, first, *rest = written[1:].split(".")
        # `$name.json` is a common name for a file, and a script may set or inherit any variable.
        may_be_variable = name.isupper() or name[0].isdigit() or name in words
        if f"{name}=" in words and first not in _FIELDS:
            return None
        if name in self.sources or (name in self.all_ids and first in _FIELDS):
            return self.required(written, line)
        if may_be_variable or first not in _FIELDS or (first == "json" and rest in _AFTER_FILE_NAME):
            return None
        near = did_you_mean(name, self.sources)
        if near or rest or first in ("stdout", "skipped", *_OF_APPROVAL):
            hint = near or f" If you mean a variable, write ${{{name}}}.{first}."
            self.problems.add(line, f"{written} names no step.{hint}")
        return None

    def required(self, written: str, line: int, *, in_condition: bool = False) -> Reference:
        with self.problems.noted():
            return self._checked(written, line, in_condition=in_condition)
        return _UNKNOWN

    def _checked(self, written: str, line: int, *, in_condition: bool) -> Reference:
        name, *fields = written[1:].split(".")
        if (source := self.sources.get(name)) is None:
            raise StepFileError(line, f"There is no step {name} before this one.{did_you_mean(name, self.sources)}")
        if source.is_model_call and fields[:2] == ["json", "output"] and fields[2:3] in (["data"], ["text"]):
            fields = ["json" if fields[2] == "data" else "stdout", *fields[3:]]  # Lobster wraps a model's answer.
        if problem := _problem_with(name, fields, source):
            raise StepFileError(line, f"{written}: {problem}")
        if source.loop_value:
            return Reference(written, source.path, (source.loop_value, *fields))
        if fields[0] in _OUTPUT:
            is_needed = self.is_certain and not in_condition
            if is_needed and source.step and source.step.skipped:
                raise StepFileError(line, f"The step {name} is skipped, so it has no output.")
            is_agents = bool(source.step and "agent" in source.step.kinds)
            must_be_json = fields[0] == "json" and (is_needed or is_agents)
            self.usage.outputs[source.path] = must_be_json or self.usage.outputs.get(source.path, False)
        return Reference(written, source.path, tuple(fields))

    def variable(self, variables: dict[str, Variable], text: Text, use: Use) -> str:
        """Give a value a variable. It is named after its field, so that a secret one is masked."""
        wanted = Variable(text, use)
        if name := next((name for name, each in variables.items() if each == wanted), None):
            return name
        last = next((part.name for part in reversed(text) if isinstance(part, Reference)), "")
        suffix = re.sub(r"[^A-Z0-9]", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", last).upper())[:40]
        variables[name := f"TASKBELL_REF_{next(self.usage.variables)}_{suffix}"] = wanted
        return name


def _problem_with(name: str, fields: list[str], source: Source) -> str | None:
    first, step = fields[0], source.step
    if first not in (_OUTPUT if source.loop_value else _FIELDS):
        if first in _OUTCOME_WISHES and not source.loop_value:
            return f"a step has no {first}. Use ${name}.error or ${name}.errorMessage, with `on_error: continue` on it."
        near = did_you_mean(first, _FIELDS, 0.75) or f" For a field of its JSON, write ${name}.json.{first}."
        return f"{name} has no {first}.{near} For a variable, write ${{{name}}}.{first}."
    if fields[1:] and first not in _WITH_PARTS:
        return f'{first} has no parts. In a command, end the reference with a quote: "${name}.{first}".{fields[1]}'
    if step is None:
        return None
    if first in _OF_APPROVAL and not step.needs_approval:
        return f"the step {name} has no `approval`."
    if first in _OF_INPUT and not step.asks_for_values:
        return f"the step {name} has no `input`."
    if first == "response" and fields[1:] and step.gate and (names := inputs.field_names(step.gate.schema)):
        near = did_you_mean(fields[1], names) or f" It asks for {', '.join(names)}."
        return None if fields[1] in names else f"the step {name} does not ask for {fields[1]}.{near}"
    if first in _OUTPUT and not (step.launch or step.block or (step.needs_approval and step.stdin is not None)):
        return f"the step {name} runs no command, so it has no output."
    return None
