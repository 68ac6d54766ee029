"""The steps of `taskbell init`, in order."""

import asyncio
import logging
import secrets
import shlex
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from adapters.calls import with_retries
from adapters.contract import Card, Invitable, SendError, Tone
from adapters.registry import PLATFORMS
from bot.errors import CommandError, SettingsError
from bot.logs import start_logging
from bot.operations import task_reports, views
from bot.operations.calls import Caller
from bot.settings import editing, names
from bot.settings.model import person_id, person_name
from bot.settings.provider import SettingsProvider
from bot.setup import prompts
from bot.setup.greeter import Greeter
from bot.setup.tokens import Draft, collect_tokens, flag_for
from ledger.addresses import DEFAULT_ACCOUNT, Address
from ledger.directory import UNCLAIMED
from ledger.maintenance import people_sync
from ledger.nodes import NodeStatus
from ledger.tasks import records as tasks
from ledger.tasks.records import DeliveryStatus
from ledger.transaction import Tx

_NOTICE_TITLE = "Taskbell is set up"
_NOTICE_TEXT = "This is a test notice. Results will arrive here."
_DELIVERY_SECONDS = 30
_GUIDES = {name: platform.guide for name, platform in PLATFORMS.items() if platform.guide}


@dataclass(frozen=True)
class Answers:
    """What the flags have answered already."""

    platform: str | None
    account: str
    token: str | None = field(repr=False)
    app_token: str | None = field(repr=False)
    api_url: str | None
    gateway_url: str | None
    name: str | None
    user: Address | None


def manifest(platform: str | None) -> str:
    """Read that platform's manifest, or else the first that any platform has."""
    guides = [_GUIDES[platform]] if platform else []
    return next(each.manifest for each in (*guides, *_GUIDES.values()) if each.manifest).read_text(encoding="utf-8")


def set_up(settings: SettingsProvider, answers: Answers) -> None:
    start_logging(settings.rules.scrub, logging.ERROR)
    draft = _draft(settings, answers)
    service = asyncio.run(_running_service(settings))
    introduction = Introduction(settings, draft, answers.name or _name(settings), answers.user)
    collect_tokens(draft)
    accounts = [(each.channel, each.account) for each in service.accounts] if service else []
    # A second connection would take messages from the service, and could break its polling.
    is_served = (draft.platform, draft.account) in accounts
    asyncio.run(introduction.through_the_service() if is_served else introduction.without_the_service())
    print("\nThe running service needs no restart." if service else "\nStart the bot:  taskbell serve")
    print("Then try it:    taskbell run -- echo hello")


def _draft(settings: SettingsProvider, answers: Answers) -> Draft:
    platform = answers.platform or (answers.user and answers.user.channel)
    if not platform:
        prompts.require_terminal("Pass --platform, --token and --id")
        platform = prompts.choose("Which platform?", list(_GUIDES))
    if platform not in _GUIDES:
        raise SettingsError(f"`taskbell init` cannot set up {platform}. Add its table to {settings.folder.settings}.")
    if answers.user and answers.user.channel != platform:
        raise SettingsError(f"--id {answers.user} is not an id on {platform}.")
    if answers.user and answers.user.account not in (DEFAULT_ACCOUNT, answers.account):
        raise SettingsError(f"To set up the account of {answers.user}, pass --account {answers.user.account}.")
    given = {"app_token": answers.app_token, "api_url": answers.api_url, "gateway_url": answers.gateway_url}
    for key, value in given.items():
        if value and not PLATFORMS[platform].has_key(key):
            only_for = " and ".join(name for name, other in PLATFORMS.items() if other.has_key(key))
            raise SettingsError(f"{flag_for(key)} is only for {only_for}. Leave it out for {platform}.")
    given = {token.key: answers.token for token in PLATFORMS[platform].tokens[:1]} | given
    values = {key: value.strip() for key, value in given.items() if value}
    return Draft(settings.current, platform, answers.account, values)


def _name(settings: SettingsProvider) -> str:
    """Give the owner's name, or ask the first owner for one."""
    if (owner := settings.rules.people.owner) != UNCLAIMED:
        return owner
    usual = names.login_name()
    while prompts.is_interactive():
        try:
            return person_name(input(f"Your name, as others will see it in chat ({usual}): ").strip() or usual)
        except ValueError as error:
            print(f"✗ {error}")
    return names.UNNAMED


async def _running_service(settings: SettingsProvider) -> NodeStatus | None:
    async with settings.open_ledger() as ledger:
        await ledger.write(people_sync.sync)  # So that a new owner inherits nothing from an earlier one.
        return await ledger.read(views.running_service)


class Introduction:
    """Learn the user's id, save it with the tokens, and send the test notice."""

    def __init__(self, settings: SettingsProvider, draft: Draft, name: str, user: Address | None) -> None:
        self._settings = settings
        self._draft = draft
        self._name = name
        person = settings.rules.people.with_id(name)
        # Only those of this account: in another workspace, the same person has another id.
        known = [
            own
            for own in (person.ids if person else ())
            if (own.channel, own.account) == (draft.platform, draft.account)
        ]
        self._user = replace(user, account=draft.account) if user else next(iter(known), None)
        self._replaced = [] if self._user in known else known
        if self._user is None:
            prompts.require_terminal("Pass your id on the platform as --id")
        else:
            editing.refuse_ids_of_others(settings.rules.people, name, [self._user])
        if self._replaced:
            self._ask_to_replace()

    def _ask_to_replace(self) -> None:
        """Ask before replacing an id. Only adding it could leave results going to the old one, or to someone else."""
        name, old = shlex.quote(self._name), " ".join(map(str, self._replaced))
        clash = f"{self._name} already has the id {old}."
        if not (prompts.is_interactive() and prompts.confirm(f"{clash} Replace it with {self._user}?")):
            raise CommandError(
                f"{clash} Nothing was changed. If {self._user} is someone else, pass --name. If it is {self._name}'s, "
                f"run `taskbell people add {name} {self._user}`, and `taskbell people rm {name} {old}` for the old id."
            )

    async def without_the_service(self) -> None:
        rules = self._settings.rules
        greeter = Greeter(self._draft.adapter(), rules.timing.command_max_age, rules.people)

        async def greet_and_test() -> None:
            if self._user is None:
                print("\n" + _GUIDES[self._draft.platform].first_message.format(bot=greeter.bot_name.lstrip("@")))
                self._user = await greeter.user()
            await self._save_user(self._user)
            notice = Card(title=f"✅ {_NOTICE_TITLE}", text=_NOTICE_TEXT, tone=Tone.GOOD)
            try:
                await with_retries(partial(greeter.adapter.send, self._user, notice, secrets.token_hex(10)))
            except SendError as error:
                raise CommandError(
                    f"The test notice did not reach {self._user}: {error}. Write to the bot once, and run this again."
                ) from None
            print(f"✓ Sent a test notice to {self._user}")

        try:
            await self._invite()
            await greeter.while_connected(greet_and_test, wants_a_user=self._user is None)
        finally:
            # Only now, since a running service connects as soon as it sees them. Also after a Ctrl-C, since
            # a platform may show a token only once.
            self._save_tokens()

    async def through_the_service(self) -> None:
        self._save_tokens()
        await self._invite()
        if self._user is None:
            print("\nThe service is running this bot. Send it /tasks in a direct message, and it answers with your id.")
        while self._user is None:
            self._user = self._typed_id(await prompts.line("Your id"))
        await self._save_user(self._user)
        async with self._settings.open_ledger() as ledger:
            task_id = await ledger.write(_enqueue_test_notice, self._user)
            try:
                async with asyncio.timeout(_DELIVERY_SECONDS), aclosing(ledger.changes()) as changes:
                    while (await ledger.read(tasks.get, task_id)).delivery_status is not DeliveryStatus.DELIVERED:
                        await anext(changes)
            except TimeoutError:
                raise CommandError(
                    f"The test notice has not been sent yet. See: taskbell tasks show {task_id}"
                ) from None
        print(f"✓ The service sent a test notice, as task {task_id}")

    def _typed_id(self, typed: str) -> Address | None:
        try:
            address = person_id(typed.rstrip("."))
        except ValueError as error:
            print(f"✗ {error}")
            return None
        if address.channel != self._draft.platform:
            print(f"✗ That is not an id on {self._draft.platform}.")
            return None
        return replace(address, account=self._draft.account)

    async def _invite(self) -> None:
        if isinstance(adapter := self._draft.adapter(), Invitable):
            try:
                print(f"\nAdd the bot to your server, if it is not there yet:\n{await adapter.invite_link()}")
            except SendError as error:
                raise CommandError(
                    f"{self._draft.spec.title} did not give the application's id: {error}. Run this again."
                ) from None

    async def _save_user(self, user: Address) -> None:
        # The ledger must see the new id beside the old, or it takes them for two people's.
        async with self._settings.open_ledger() as ledger:
            for replacing in ((), self._replaced):
                editing.add_id(self._settings.folder.settings, self._name, user, replacing=replacing)
                self._settings.reload()
                await ledger.write(people_sync.sync)
        role = ", the owner" if self._settings.rules.people.owner == self._name else ""
        print(f"✓ {user} is {self._name}{role}")

    def _save_tokens(self) -> None:
        draft, path = self._draft, self._settings.folder.settings
        editing.set_account(path, draft.platform, draft.account, draft.values)
        print(f"✓ Saved in {path}, which only you can read")


async def _enqueue_test_notice(tx: Tx, user: Address) -> str:
    operator = Caller()
    task, _ = await task_reports.create(
        tx, operator, task_reports.Create.model_validate({"task": _NOTICE_TITLE, "to": str(user)}), None
    )
    await task_reports.finish(
        tx, operator, task.task_id, task_reports.Finish.model_validate({"status": "succeeded", "summary": _NOTICE_TEXT})
    )
    return task.task_id
