"""Check a whole step file with its arguments, before any step runs."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from bot.durations import LONGEST, parse_duration
from bot.errors import did_you_mean
from bot.runtimes.step_files import env, references, shell, tree, values
from bot.runtimes.step_files.references import REFERENCE
from bot.runtimes.step_files.tree import Node, StepFileError
from bot.settings import arguments
from ledger.approvals import Approvers
from ledger.directory import People
from ledger.errors import Invalid
from ledger.flows import environment
from ledger.flows.plan import Gate, Plan, Step, Wait
from ledger.paths import typed_path
from ledger.scrubbing import Scrubber
from ledger.tasks.launches import Command, Launch, Prompt, Retry
from ledger.tasks.records import MAIN
from ledger.text import clip

MAX_STEPS = 500
_MAX_COMMAND_BYTES = 100_000  # The kernel takes no argument over 128 KiB.
_MAX_VARIABLES = 500
_MAX_DURATION = 100
_MAX_PATH = 4096
_FILE_KEYS = ("name", "description", "args", "env", "cwd", "steps")
_COMMAND_KEYS = ("env", "cwd", "retry", "timeout_ms")
_STEP_KEYS = (
    "id",
    "command",
    "run",
    "stdin",
    "approval",
    "wait",
    "condition",
    "when",
    "agent",
    "prompt",
    "schema",
    *_COMMAND_KEYS,
)


def read_plan(path: Path, given: Mapping[str, str], people: People, cwd: Path, agents: Collection[str] = ()) -> Plan:
    """Read a step file, whose steps run in `cwd` by default. This blocks: the service calls `loading.load_plan`."""
    try:
        return _Reader(path, people, cwd, agents).read(tree.parse(tree.read_text(path)), given)
    except RecursionError:
        raise Invalid(f"{path} is nested too deeply, once its aliases are expanded.") from None
    except StepFileError as error:
        problem = Scrubber(environment.secrets_in(given))(str(error))
        raise Invalid(f"{path}, line {error.line}: {clip(problem, 500)}") from None


class _Reader:
    def __init__(self, path: Path, people: People, cwd: Path, agents: Collection[str]) -> None:
        self._agents = agents
        self._path = path
        self._people = people
        self._cwd = cwd
        self._values: dict[str, str] = {}
        self._steps: dict[str, Step] = {}
        self._all_ids: set[str] = set()
        self._filled_in = 0

    def read(self, root: Node, given: Mapping[str, str]) -> Plan:
        keys = root.mapping("A step file", _FILE_KEYS)
        self._values = arguments.checked(given, values.defaults(keys.get("args")), self._path.name)
        self._cwd = self._folder(keys.get("cwd"))
        nodes = keys["steps"].items("`steps`") if "steps" in keys else []
        if not 0 < len(nodes) <= MAX_STEPS:
            raise StepFileError(
                keys.get("steps", root).line, f"A flow has from 1 to {MAX_STEPS} `steps`, and this has {len(nodes)}."
            )
        ids = (node.value["id"].value for node in nodes if isinstance(node.value, dict) and "id" in node.value)
        self._all_ids = {each for each in ids if isinstance(each, str)}
        for node in nodes:
            step = self._step(node)
            self._steps[step.id] = step
        if step.gate:
            raise StepFileError(
                node.line,
                "The last step is an approval, which guards only the steps after it. Put it before the step to guard.",
            )
        name = keys["name"].text("`name`") if "name" in keys else ""
        variables = arguments.environment(self._values) | self._lobster_variables()
        self._steps, steps = {}, tuple(self._steps.values())  # No step has run when the file's `env` is filled in.
        plan = Plan(name.strip() or self._path.stem, steps, variables, self._env(keys.get("env")))
        return replace(plan, secrets=env.secrets_of(plan, root.line))

    def _step(self, node: Node) -> Step:
        keys = node.mapping("A step", _STEP_KEYS)
        step_id = keys["id"].text("`id`").strip() if "id" in keys else ""
        if not re.fullmatch(r"[\w-]{1,64}", step_id):
            raise StepFileError(node.line, "A step needs an `id` of letters, digits, - and _.")
        if step_id in self._steps:
            raise StepFileError(keys["id"].line, f"There is already a step {step_id}.")
        command, condition = values.either(keys, "command", "run"), values.either(keys, "condition", "when")
        for key in ("command", "run", "env", "cwd") if "agent" in keys else ("prompt", "schema"):
            if key in keys:
                raise StepFileError(
                    node.key_lines[key], f"`{key}` {'does not go with' if 'agent' in keys else 'needs'} `agent`."
                )
        command = command or keys.get("agent")
        values.refuse_empty(node, keys, ("approval", "condition", "when"))
        gate = self._gate(keys["approval"]) if "approval" in keys else None
        wait = self._wait(keys["wait"]) if "wait" in keys else None
        if not (command or gate or wait) or (wait and (command or gate)):
            raise StepFileError(
                node.line, f"The step {step_id} must have a `command` or an `agent`, an `approval`, or else a `wait`."
            )
        for key in () if command else (*_COMMAND_KEYS, *(["stdin"] if wait else [])):
            if key in keys:
                raise StepFileError(node.key_lines[key], f"`{key}` needs a `command` in the same step.")
        launch = self._launch(command, keys, pipes=gate is not None) if command else None
        step = Step(step_id, launch, None, gate, wait, skipped=condition is not None and not self._holds(condition))
        return self._with_input(step, keys["stdin"]) if "stdin" in keys else step

    def _launch(self, command: Node, keys: dict[str, Node], *, pipes: bool) -> Launch:
        launch = self._prompt(command, keys) if "agent" in keys else self._command(command, keys)
        return replace(
            launch,
            timeout=values.number(keys["timeout_ms"], "`timeout_ms`", 1, LONGEST) if "timeout_ms" in keys else None,
            retry=values.retry(keys["retry"]) if "retry" in keys else Retry(),
            pipes=launch.pipes or ("text" if pipes else None),
        )

    def _prompt(self, agent: Node, keys: dict[str, Node]) -> Prompt:
        """Read an agent's step.

        With a `prompt`, `agent` is a name; without one, it is the prompt for the main agent.
        """
        name = agent.text("`agent`").strip() if "prompt" in keys else MAIN
        if name not in self._agents:
            raise StepFileError(
                agent.line, f"The settings have no [agents.{name[:40]}].{did_you_mean(name, self._agents)}"
            )
        text = self._filled(keys.get("prompt", agent), "A prompt")
        if text.strip() in ("", *self._agents):
            raise StepFileError(agent.line, "An agent's step needs a `prompt`.")
        schema = values.schema(keys["schema"]) if "schema" in keys else None
        return Prompt(name, text, schema, pipes=None if schema is None else "json")

    def _command(self, command: Node, keys: dict[str, Node]) -> Command:
        script = self._without_references(command, "A command")
        self._check_length(script, command)
        try:
            script = shell.fill_in(script, self._values) if self._values else script
        except shell.Unfillable as error:
            raise StepFileError(command.line, str(error)) from None
        self._check_length(script, command)
        folder = str(self._folder(keys.get("cwd")))
        return Command(["/bin/sh", "-c", script], folder, env_templates=self._env(keys.get("env")))

    def _check_length(self, script: str, command: Node) -> None:
        if not 0 < len(script.strip().encode()) <= _MAX_COMMAND_BYTES:
            raise StepFileError(
                command.line, "A command is from 1 to 100,000 bytes long. Put a longer script in a file."
            )

    def _with_input(self, step: Step, node: Node) -> Step:
        found = REFERENCE.fullmatch(node.text("`stdin`").strip())
        if found is None and step.launch and not re.fullmatch(r"\$[\w.\[\]-]+", node.text("`stdin`").strip()):
            return replace(step, launch=replace(step.launch, input_text=self._filled(node, "Literal `stdin`")))
        if found is None or found[2] not in ("stdout", "json"):
            raise StepFileError(node.line, "Here `stdin` must be $STEP.stdout or $STEP.json.")
        source = self._earlier(node, found[1])
        if source.launch is None or (source.skipped and not step.skipped):
            raise StepFileError(
                node.line,
                f"The step {source.id} {'is skipped' if source.launch else 'runs no command'}, so it has no output.",
            )
        if not step.skipped:
            is_json = found[2] == "json" or source.launch.pipes == "json"
            self._steps[source.id] = replace(source, launch=replace(source.launch, pipes="json" if is_json else "text"))
        return replace(step, input_step=source.id)

    def _holds(self, condition: Node) -> bool:
        """Evaluate a condition.

        That can be done before anything runs, since a flow passes only approvals that are given.
        """
        found = REFERENCE.search(condition.text("A condition"))
        if found is None and (written := self._filled(condition, "A condition").strip().lower()) in values.FLAGS:
            return values.FLAGS[written]
        found = REFERENCE.fullmatch(condition.text("A condition").strip())
        if found is None or found[2] not in ("approved", "skipped"):
            raise StepFileError(
                condition.line,
                "A condition is $STEP.approved, $STEP.skipped, true, false, or an argument with such a value.",
            )
        source = self._earlier(condition, found[1])
        if found[2] == "approved" and source.gate is None:
            raise StepFileError(condition.line, f"The step {source.id} has no `approval`.")
        return source.skipped == (found[2] == "skipped")

    def _gate(self, node: Node) -> Gate | None:
        if isinstance(node.value, str):
            written = node.value.strip().lower()
            if values.FLAGS.get(written, True):
                return Gate("" if written == "required" or written in values.FLAGS else self._question(node))
            if node.is_quoted or node.value not in ("false", "False", "FALSE"):
                raise StepFileError(
                    node.line,
                    f"`approval: {written}` is ambiguous: Lobster would ask, with that word as the question. "
                    "Write `required` to ask, or `false` with no quotes not to.",
                )
            return None
        keys = node.mapping("`approval`", ("prompt", "approvers", "self_approve", "timeout"))
        values.refuse_empty(node, keys, ("approvers", "self_approve"))
        names = None
        if listed := keys.get("approvers"):
            names = [self._person(name) for name in (listed.value if isinstance(listed.value, list) else [listed])]
        return Gate(
            self._question(keys["prompt"]) if "prompt" in keys else "",
            Approvers(names, values.flag(keys["self_approve"], "`self_approve`") if "self_approve" in keys else True),
            self._duration(keys["timeout"]) if "timeout" in keys else None,
        )

    def _question(self, node: Node) -> str:
        self._require_arguments(node, "An approval's prompt")
        return self._filled(node, "An approval's prompt", environment.shown(self._values))

    def _wait(self, node: Node) -> Wait:
        if isinstance(node.value, str):
            return (
                Wait(self._duration(node))
                if self._filled(node, "`wait`").strip()[:1].isdigit()
                else Wait(event=self._event(node))
            )
        keys = node.mapping("`wait`", ("event", "timeout"))
        if "event" not in keys:
            raise StepFileError(
                node.line, "`wait` is a duration, an event's name, or a mapping with `event` and `timeout`."
            )
        return Wait(self._duration(keys["timeout"]) if "timeout" in keys else None, self._event(keys["event"]))

    def _event(self, node: Node) -> str:
        if not re.fullmatch(r"[A-Za-z][\w.:-]{0,99}", name := self._filled(node, "An event").strip()):
            raise StepFileError(
                node.line, f"{name[:100]!r} is neither a duration nor an event's name, which is one word."
            )
        return name

    def _duration(self, node: Node) -> int:
        if len(written := self._filled(node, "A duration")) > _MAX_DURATION:
            raise StepFileError(node.line, "This is too long to be a duration. Write it like 90s, 30m, 1h30m or 2d.")
        try:
            return max(1, parse_duration(written))
        except ValueError as error:
            raise StepFileError(node.line, str(error)) from None

    def _person(self, node: Node) -> str:
        try:
            return self._people.require(node.text("An approver").strip()).name
        except Invalid as error:
            raise StepFileError(node.line, str(error)) from None

    def _earlier(self, node: Node, step_id: str) -> Step:
        if step_id not in self._steps:
            raise StepFileError(
                node.line, f"There is no step {step_id} before this one.{did_you_mean(step_id, self._steps)}"
            )
        return self._steps[step_id]

    def _env(self, node: Node | None) -> list[list[str]]:
        templates: list[list[str]] = []
        for name, value in node.mapping("`env`").items() if node else ():
            if len(templates) == _MAX_VARIABLES:
                raise StepFileError(value.line, f"An `env` has at most {_MAX_VARIABLES} variables.")
            if not re.fullmatch(env.NAME, name):
                raise StepFileError(value.line, f"{name!r} is not the name of an environment variable.")
            text = "" if value.value is None else self._without_references(value, name)
            if not environment.fits(name, text):
                raise StepFileError(value.line, f"{name} is longer than the limit of {environment.VALUE_LIMIT}.")
            templates.append([name, env.template_of(text, value.line, self._values)])
        return templates

    def _folder(self, node: Node | None) -> Path:
        if node is None:
            return self._cwd
        self._require_arguments(node, "`cwd`")
        if len(written := self._filled(node, "`cwd`")) > _MAX_PATH:
            raise StepFileError(node.line, f"`cwd` is longer than the limit of {_MAX_PATH:,} characters.")
        return self._path.parent / typed_path(written)

    def _lobster_variables(self) -> dict[str, str]:
        named = {arguments.variable_for(name, "LOBSTER_ARG_"): value for name, value in self._values.items()}
        return named | {"LOBSTER_ARGS_JSON": json.dumps(self._values, ensure_ascii=False)}

    def _filled(self, node: Node, what: str, given: Mapping[str, str] | None = None) -> str:
        text, given = self._without_references(node, what), given or self._values
        self._filled_in += sum(len(given.get(name, "")) for name in shell.PLACEHOLDER.findall(text))
        if self._filled_in > tree.MAX_SIZE:
            raise StepFileError(node.line, "The arguments that are filled in come to more than the limit of 1 MiB.")
        return shell.PLACEHOLDER.sub(lambda found: given.get(found[1], found[0]), text)

    def _require_arguments(self, node: Node, what: str) -> None:
        for name in shell.PLACEHOLDER.findall(node.text(what)):
            if name not in self._values:
                hint = did_you_mean(name, self._values)
                raise StepFileError(node.line, f"{what} can use only arguments, and there is no argument {name}.{hint}")

    def _without_references(self, node: Node, what: str) -> str:
        references.refuse_in(node.text(what), node.line, self._steps, self._all_ids)
        return node.text(what)
