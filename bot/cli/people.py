"""`taskbell people`: who may use the bot."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from bot.cli import common, completion
from bot.cli.common import AsJson, print_json
from bot.errors import CommandError, did_you_mean
from bot.settings.model import person_id, person_name
from bot.settings.provider import SettingsProvider
from ledger.addresses import Address
from ledger.directory import People
from ledger.errors import Invalid, Unavailable
from ledger.maintenance import people_sync

app = typer.Typer(help="Manage who may use the bot. A running service follows at once.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The person's name.", autocompletion=completion.people)]
Ids = Annotated[
    list[str] | None, typer.Argument(metavar="ID...", help="Such as telegram:111. The bot tells a stranger theirs.")
]


@app.command()
def add(
    name: Name,
    ids: Ids = None,
    operator: Annotated[
        bool | None, typer.Option("--operator/--no-operator", help="May act on everyone's tasks, and start jobs.")
    ] = None,
    owner: Annotated[bool, typer.Option("--owner", help="Make them the owner, in place of the present one.")] = False,
) -> None:
    """Add a person, or give one more ids or another role."""
    from bot.settings import editing

    settings = common.settings()
    before = settings.rules.people
    name = common.parsed(person_name, as_listed(name, before), "NAME")
    if not ids and name not in settings.current.people:
        raise typer.BadParameter("A new person needs an id. The bot tells a stranger theirs.", param_hint="ID")
    with _recorded(settings):
        editing.set_person(settings.folder.settings, name, _addresses(ids), operator=operator, owner=owner)
    people = settings.rules.people
    print(f"{name} ({_role(name, people)}): {', '.join(map(str, people.require(name).ids))}")
    if before.persons and before.owner != people.owner:
        _print_former_owners_role(before.owner, people)


@app.command("list")
def list_people(as_json: AsJson = False) -> None:
    """List the people, with their roles, groups and ids."""
    people = common.settings().rules.people
    listed = [
        (
            person.name,
            _role(person.name, people),
            [group for group, members in people.groups.items() if person.name in members],
            list(map(str, person.ids)),
        )
        for person in people.persons
    ]
    if as_json:
        print_json({"people": [dict(zip(("name", "role", "groups", "ids"), each, strict=True)) for each in listed]})
    else:
        rows = [(name, ", ".join([role, *groups]), ", ".join(ids)) for name, role, groups, ids in listed]
        common.print_listing(("Name", "Role", "Ids"), rows, len(rows), "Nobody yet. `taskbell init` adds you.")


@app.command()
def rm(name: Name, ids: Ids = None) -> None:
    """Remove a person, or only some of their ids."""
    from bot.settings import editing

    settings = common.settings()
    name, path = as_listed(name, settings.rules.people), settings.folder.settings
    if name not in settings.current.people:
        raise CommandError(f"There is no person {name!r}.{did_you_mean(name, settings.current.people)}")
    if ids:
        with _recorded(settings):
            editing.remove_ids(path, name, _addresses(ids))
        print(f"Removed {', '.join(ids)} from {name}.")
        return
    if name == settings.rules.people.owner:
        raise CommandError(f"{name} is the owner. First name another: taskbell people add NAME --owner")
    with _recorded(settings):
        lists = editing.remove_person(path, name)
    print(f"Removed {name}" + (f", also from {', '.join(lists)}." if lists else "."))


@contextmanager
def _recorded(settings: SettingsProvider) -> Iterator[None]:
    """Sync the ledger's people before and after an edit, so that it follows each even with no service running."""

    def record() -> None:
        with suppress(Unavailable):  # An outage must not keep anyone from being removed.
            common.with_ledger(lambda ledger: ledger.write(people_sync.sync), settings)

    record()
    yield
    settings.reload()
    record()


def _print_former_owners_role(old_owner: str, people: People) -> None:
    if people.is_operator(old_owner):
        print(f"{old_owner} is no longer the owner, but is still an operator.")
    else:
        command = f"taskbell people add {shlex.quote(old_owner)} --operator"
        print(f"{old_owner} is now a plain member. To let them act on everyone's tasks: {command}")


def _addresses(ids: list[str] | None) -> list[Address]:
    return [common.parsed(person_id, written, "ID") for written in ids or ()]


def _role(name: str, people: People) -> str:
    return "owner" if name == people.owner else "operator" if people.is_operator(name) else "member"


def as_listed(name: str, people: People) -> str:
    """Spell a name as the settings do, so that `Ana` does not become a second person beside `ana`."""
    try:
        return people.require(name.strip()).name
    except Invalid:
        return name.strip()
