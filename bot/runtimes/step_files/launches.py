"""Read what a step runs: a command with its folder and variables, or a prompt for an agent."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bot.errors import did_you_mean
from bot.runtimes.step_files import env, pipelines, shell, values
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.references import REFERENCE, Scope
from bot.runtimes.step_files.tree import Node, StepFileError
from ledger.flows import environment
from ledger.flows.plan import Step
from ledger.flows.references import Text, Use, Variable, fixed
from ledger.paths import typed_path
from ledger.tasks.launches import Command, Prompt
from ledger.tasks.records import MAIN

_MAX_COMMAND_BYTES = 100_000  # The kernel takes no argument over 128 KiB.
_MAX_VARIABLES = 500
_MAX_PATH = 4096


class Folder(NamedTuple):
    base: Path
    rest: Text = ()  # If it depends on a step's result.


def folder(node: Node, scope: Scope, file: Path) -> Folder:
    text = scope.text(node, "`cwd`", strict=True)
    if (known := fixed(text)) is None:
        return Folder(file.parent, text)
    if len(known) > _MAX_PATH:
        raise StepFileError(node.line, f"`cwd` is longer than the limit of {_MAX_PATH:,} characters.")
    return Folder(file.parent / typed_path(known))


def env_templates(
    node: Node | None, scope: Scope, variables: dict[str, Variable], problems: Problems
) -> list[list[str]]:
    """Read an `env`. The variables that its references need are added to `variables`."""
    templates: list[list[str]] = []
    with problems.noted():
        for name, value in node.mapping("`env`").items() if node else ():
            if len(templates) == _MAX_VARIABLES:
                raise StepFileError(value.line, f"An `env` has at most {_MAX_VARIABLES} variables.")
            with problems.noted():
                templates.append([name, _template(name, value, scope, variables)])
    return templates


def _template(name: str, value: Node, scope: Scope, variables: dict[str, Variable]) -> str:
    if not re.fullmatch(env.NAME, name):
        raise StepFileError(value.line, f"{name!r} is not the name of an environment variable.")
    text = "" if value.value is None else value.text(name)
    if not environment.fits(name, text):
        raise StepFileError(value.line, f"{name} is longer than the limit of {environment.VALUE_LIMIT}.")
    words = scope.words_in(text, value.line)

    def marked(found: re.Match[str]) -> str:
        """Replace a reference with its variable's name between NULs, which no text has, to be expanded later."""
        reference = scope.reference(found[0], value.line, words)
        return f"\0{scope.variable(variables, (reference,), Use.QUOTED)}\0" if reference else found[0]

    template = env.template_of(REFERENCE.sub(marked, text), value.line, scope.arguments)
    return re.sub(r"\0(\w+)\0", r"${\1}", template)


def command(step: Step, node: Node, scope: Scope, place: Folder, templates: list[list[str]]) -> Step:
    script = node.text("A command")
    _check_length(script, node)
    words = scope.words_in(script, node.line)

    def carry(written: str, use: Use) -> str | None:
        if written.startswith("${"):
            return scope.variable(step.variables, scope.argument(written[2:-1], node.line, "The command"), use)
        reference = scope.reference(written, node.line, words)
        return reference and scope.variable(step.variables, (reference,), use)

    try:
        if "$" in script and (scope.arguments or REFERENCE.search(script)):
            script = shell.fill_in(script, {name: fixed(text) for name, text in scope.arguments.items()}, carry)
    except shell.Unfillable as error:
        raise StepFileError(node.line, str(error)) from None
    _check_length(script, node)
    launch = Command(["/bin/sh", "-c", script], str(place.base), env_templates=templates)
    return replace(step, launch=launch, cwd=place.rest)


def _check_length(script: str, node: Node) -> None:
    if not 0 < len(script.strip().encode()) <= _MAX_COMMAND_BYTES:
        raise StepFileError(node.line, "A command is from 1 to 100,000 bytes long. Put a longer script in a file.")


def agent(step: Step, keys: dict[str, Node], scope: Scope, agents: Collection[str]) -> Step:
    """Read an agent's step. With a `prompt`, `agent` is a name. Without one, it is the prompt for the main agent."""
    if node := keys.get("pipeline"):
        call = pipelines.model_call(node)
        name, prompt = next(iter(agents)) if len(agents) == 1 else MAIN, scope.parts(call.prompt, node.line)
        schema = None if call.schema is None else values.checked_schema(call.schema, node.line, "--output-schema")
    else:
        node = keys["agent"]
        name = node.text("`agent`").strip() if "prompt" in keys else MAIN
        prompt = scope.text(keys.get("prompt", node), "A prompt")
        schema = values.schema(keys["schema"], "`schema`") if "schema" in keys else None
    if name not in agents:
        raise StepFileError(node.line, f"The settings have no [agents.{name[:40]}].{did_you_mean(name, agents)}")
    if (known := fixed(prompt)) is not None and known.strip() in ("", *agents):
        raise StepFileError(node.line, "An agent's step needs a `prompt`.")
    launch = Prompt(name, known or "", schema, pipes=None if schema is None else "json")
    return replace(step, launch=launch, prompt=prompt if known is None else ())
