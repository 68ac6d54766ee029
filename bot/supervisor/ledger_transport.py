"""Report straight to the database, for a supervisor whose service is not running."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from pydantic import ValidationError

from bot.errors import SettingsError
from bot.operations import flow_reports, messages, questions, supervision, task_reports
from bot.operations.calls import Caller, http_status
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from bot.validation import describe
from ledger.errors import LedgerError, Unavailable
from ledger.tasks import files
from ledger.tasks.records import Task
from ledger.transaction import Tx
from taskbell_client.transport import Action, BadSettings, Json, Refused, Transport, Unreachable

T = TypeVar("T")

_OPERATOR = Caller()


def open_transport(folder: Path, settings_text: str | None) -> Transport:
    """Open a transport straight to the folder's ledger. The client's `Connector` calls this."""
    try:
        return LedgerTransport(SettingsProvider(StateFolder(folder), settings_text))
    except SettingsError as error:
        raise BadSettings(str(error)) from None


class LedgerTransport:
    """Blocking, for one thread at a time. It holds no PostgreSQL connection between calls."""

    def __init__(self, settings: SettingsProvider) -> None:
        self._settings = settings
        self._ledger = settings.open_ledger()
        self._loop = asyncio.new_event_loop()

    def create(self, body: Json, key: str) -> Json:
        async def create(tx: Tx) -> Json:
            task, _ = await task_reports.create(tx, _OPERATOR, task_reports.Create.model_validate(body), key)
            return task.to_json(tx.people)

        return self.write(create)

    def create_many(self, requests: Sequence[tuple[Json, str]]) -> list[bool]:
        try:
            checked = [(_OPERATOR, task_reports.Create.model_validate(body), key) for body, key in requests]
        except ValidationError:
            return [False] * len(requests)
        outcomes = self._call(self._ledger.write_together([(task_reports.create, each) for each in checked]))
        return [not isinstance(outcome, Exception) for outcome in outcomes]

    def report(self, task_id: str, action: Action, body: Json) -> Json:
        if action == "outlook":
            return self.read(supervision.outlook, _OPERATOR, task_id)
        if action == "claim":
            return self.write(supervision.claim, _OPERATOR, task_id, supervision.Claim.model_validate(body))
        # A supervisor asks every second whether it was cancelled, and that must not cost a commit each time.
        if action == "progress" and not body and (task := self.read(task_reports.with_fresh_lease, _OPERATOR, task_id)):
            return task.to_json(self._ledger.rules().people)

        async def report(tx: Tx) -> Json:
            return (await _report(tx, task_id, action, body)).to_json(tx.people)

        return self.write(report)

    def upload(self, task_id: str, name: str, path: Path) -> None:
        with path.open("rb") as file:
            if name == files.PIPED:
                self._call(supervision.store_output(self._ledger, _OPERATOR, task_id, file))
            else:
                self._call(task_reports.store_file(self._ledger, _OPERATOR, task_id, name, file))

    def download_input(self, task_id: str, holder: str, target: IO[bytes]) -> None:
        target.seek(0)
        target.truncate()
        self._call(supervision.copy_input(self._ledger, _OPERATOR, task_id, holder, target))

    def create_flow(self, body: Json, key: str) -> Json:
        async def create(tx: Tx) -> Json:
            flow, _ = await flow_reports.create(tx, _OPERATOR, flow_reports.CreateFlow.model_validate(body), key)
            return flow.to_json(tx.people)

        return self.write(create)

    def patch_flow(self, flow_id: str, body: Json) -> Json:
        async def patch(tx: Tx) -> Json:
            flow = await flow_reports.patch(tx, _OPERATOR, flow_id, flow_reports.PatchFlow.model_validate(body))
            return flow.to_json(tx.people)

        return self.write(patch)

    def send_message(self, body: Json, key: str) -> Json:
        async def send(tx: Tx) -> Json:
            return (await messages.send(tx, _OPERATOR, messages.Send.model_validate(body), key))[0]

        return self.write(send)

    def upload_for_message(self, name: str, path: Path) -> Json:
        with path.open("rb") as file:
            return self._call(messages.store_upload(self._ledger, _OPERATOR, name, file))

    def ask(self, body: Json, key: str) -> Json:
        async def ask(tx: Tx) -> Json:
            return (await questions.ask(tx, _OPERATOR, questions.Ask.model_validate(body), key))[0]

        return self.write(ask)

    def read_question(self, question_id: str, wait: float) -> Json:
        time.sleep(min(wait, 1))
        return questions.to_json(self._call(questions.read_and_renew(self._ledger, _OPERATOR, question_id, 0)))

    def withdraw_question(self, question_id: str, body: Json) -> Json:
        return self.write(questions.withdraw, _OPERATOR, question_id, questions.Withdraw.model_validate(body))

    def write(self, operation: Callable[..., Awaitable[T]], *args: object) -> T:
        return self._call(self._ledger.write(operation, *args))

    def read(self, operation: Callable[..., Awaitable[T]], *args: object) -> T:
        return self._call(self._ledger.read(operation, *args))

    def close(self) -> None:
        self._loop.run_until_complete(self._ledger.close())
        self._loop.close()

    def _call(self, call: Awaitable[T]) -> T:
        with suppress(SettingsError):
            self._settings.reload_if_changed()
        try:
            return self._loop.run_until_complete(call)
        except Unavailable as error:
            raise Unreachable(str(error)) from error
        except LedgerError as error:
            raise Refused(http_status(error), str(error)) from error
        except ValidationError as error:
            raise Refused(400, describe(error.errors())) from error
        finally:
            self._loop.run_until_complete(self._ledger.rest())


async def _report(tx: Tx, task_id: str, action: Action, body: Json) -> Task:
    match action:
        case "start":
            return await task_reports.start(tx, _OPERATOR, task_id, task_reports.Start.model_validate(body))
        case "progress":
            return await task_reports.advance(tx, _OPERATOR, task_id, task_reports.Advance.model_validate(body))
        case "finish":
            return await task_reports.finish(tx, _OPERATOR, task_id, task_reports.Finish.model_validate(body))
        case "alert":
            return await supervision.alert(tx, _OPERATOR, task_id, supervision.Alert.model_validate(body))
        case "cancel":
            return await task_reports.cancel(tx, _OPERATOR, task_id)
    raise ValueError(f"{action} is not a report.")
