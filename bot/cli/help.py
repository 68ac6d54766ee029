"""Lay out every command's help: commands and options in groups, then examples."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from bot.cli.examples import EXAMPLES
from taskbell_client.cli.examples import examples_text

_CRON_OPTIONS = {
    "When": "--cron --every --at --tz --grace",
    "What": "--command --job --flow --message --session --system-event --arg --clear-args --timeout",
    "Who is told": "--to --channel --failure-to --for --announce",
}
_CHECK_OPTIONS = {
    "When it is down": "--every --cron --tz --grace --max-run --after-failures",
    "Who is told": "--to --channel --for --remind-every --escalate --owner",
}
# By command, the headings and the names under each. Whatever is not named comes last.
_GROUPS: dict[str, dict[str, str]] = {
    "": {
        "Get started": "init demo serve",
        "Track work": "run follow progress send ask hook event agent",
        "See what happens": "tasks status history ui",
        "Schedule and watch": "cron checks",
        "Let others in": "people tokens webhooks hooks",
        "Keep it healthy": "doctor db flush",
    },
    "tasks": {
        "Look": "list show log wait",
        "Act": "cancel retry notify redeliver",
        "Flows": "flow",
        "Upkeep": "audit maintenance",
    },
    "tasks flow": {"Look": "list show", "Act": "run cancel retry", "Answer": "approve reject answer signal"},
    "checks": {"Look": "list show", "Change": "add edit rm ping-key confirm", "Respond": "ack mute unmute"},
    "checks add": _CHECK_OPTIONS,
    "checks edit": _CHECK_OPTIONS,
    "cron": {"Look": "list show runs", "Change": "add edit rm", "Control": "run enable disable"},
    "cron add": _CRON_OPTIONS,
    "cron edit": _CRON_OPTIONS,
}
_TYPE_NAME = re.compile(r" <[^|>]*>")  # Such as `<list[str]>`, unlike a list of choices.
_RANGE = re.compile(r"[\d.]+<=?x(<=?[\d.]+)?(; )?|x[<>]=?[\d.]+(; )?|(; )?required(?=\]$)")


class _Help(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [re.sub(r"[{}]|\.\.\.(?=[]}]?\.\.\.)", "", piece) for piece in pieces]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_parameters(self, ctx, formatter)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(ctx, formatter)


class GroupHelp(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        summaries = {
            name: (name, _first_sentence(command.help or ""))
            for name, command in self.commands.items()
            if not command.hidden
        }
        _write_groups(formatter, _GROUPS.get(_path(ctx), {}), summaries, "commands")
        _write_parameters(self, ctx, formatter)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(ctx, formatter)


def lay_out(app: typer.Typer) -> None:
    """Give this layout to all that is registered under an app."""
    app.info.cls = GroupHelp
    for command in app.registered_commands:
        command.cls = _Help
    for group in app.registered_groups:
        if group.typer_instance:
            lay_out(group.typer_instance)


def _path(ctx: Any) -> str:
    return f"{_path(ctx.parent)} {ctx.info_name}".strip() if ctx.parent else ""


def _first_sentence(text: str) -> str:
    return " ".join(text.split()).partition(". ")[0].rstrip(".") + "."


def _write_parameters(command: TyperCommand | TyperGroup, ctx: Any, formatter: Any) -> None:
    records: dict[str, dict[str, tuple[str, str]]] = {"argument": {}, "option": {}}
    for parameter in command.get_params(ctx):
        if record := parameter.get_help_record(ctx):
            name, text = record
            value = (
                "" if parameter.param_type_name == "argument" else " N" if "int" in name.partition("<")[2] else " TEXT"
            )
            name = _TYPE_NAME.sub(value, name)
            text = _RANGE.sub("", text).replace("[]", "")
            if choices := re.search(r" <(.*\|.*)>", name):
                name = name.replace(choices[0], f" {parameter.name or ''}".upper() if value else "")
                text = f"{text} One of: {choices[1].replace('|', ', ')}."
            text = " ".join(text.split())
            records[parameter.param_type_name][parameter.opts[0]] = name, text
    _write_section(formatter, "Arguments", records["argument"].values())
    groups = {} if isinstance(command, TyperGroup) else _GROUPS.get(_path(ctx), {})
    _write_groups(formatter, groups, records["option"], "options")


def _write_groups(formatter: Any, groups: Mapping[str, str], records: dict[str, tuple[str, str]], noun: str) -> None:
    for heading, names in groups.items():
        _write_section(formatter, heading, [records.pop(name) for name in names.split() if name in records])
    _write_section(formatter, f"Other {noun}" if groups else noun.capitalize(), records.values())


def _write_section(formatter: Any, heading: str, records: Iterable[tuple[str, str]]) -> None:
    if records := list(records):
        with formatter.section(heading):
            formatter.write_dl(records)


def _write_examples(ctx: Any, formatter: Any) -> None:
    formatter.write("\n" + examples_text(_path(ctx), EXAMPLES.get(_path(ctx), ())))
