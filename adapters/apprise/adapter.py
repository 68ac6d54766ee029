"""Send to the one destination that an Apprise URL names."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from adapters.apprise.errors import classify
from adapters.apprise.render import NOTIFY_TYPES, render
from adapters.contract import Card, CheckResult, ConnectError, Failure, Host, PlatformLimits, Rate, SendError, Upload
from ledger.addresses import Address

if TYPE_CHECKING:
    from apprise import NotifyBase

_MOST_SENDS = 32  # More than an account's uploads at once, so that text never waits for them.


class AppriseAdapter:
    limits = PlatformLimits(per_chat=(Rate(1, 1),), upload_bytes=10 * 1024 * 1024)

    def __init__(self, account: str, *, url: str) -> None:
        self._account = account
        self._url = url
        # Apprise blocks, and a destination that hangs must not hold the threads that the whole service shares.
        self._threads = ThreadPoolExecutor(_MOST_SENDS, "apprise")
        # The cause of a failure is in Apprise's debug log, which quotes secrets and so must stay out of ours.
        log = logging.getLogger("apprise")
        log.setLevel(logging.DEBUG)
        log.propagate = False

    async def run(self, host: Host) -> None:
        host.ready(str((await asyncio.to_thread(self._service)).service_name))
        await asyncio.Future()

    async def send(self, address: Address, card: Card, key: str) -> str:
        await self._in_a_thread(card)
        return key

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        """Do nothing. An error would have the card posted anew, and ring the pager for each step of progress."""

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        await self._in_a_thread(Card(upload.name, text=upload.caption), upload)
        return key

    async def find(self, address: Address, key: str, since: int) -> str | None:
        raise SendError(Failure.PERMANENT, "Apprise cannot read back")

    async def check(self) -> Sequence[CheckResult]:
        try:
            service = await asyncio.to_thread(self._service)
        except ConnectError as error:
            return [CheckResult("It cannot send", str(error))]
        return [CheckResult(f"The URL is one for {service.service_name}. Nothing was sent to try it")]

    async def _in_a_thread(self, card: Card, upload: Upload | None = None) -> None:
        await asyncio.get_running_loop().run_in_executor(self._threads, self._notify, card, upload)

    def _service(self) -> "NotifyBase":
        """Make Apprise's object for the URL. Each send has its own, since one that timed out may still be running."""
        try:
            from apprise import Apprise
        except ModuleNotFoundError:
            fix = "It needs the apprise extra: in the checkout, pip install '.[apprise]'"
            raise ConnectError(fix, needs_fix=True) from None
        service = Apprise.instantiate(self._url)
        if service is None:
            fix = f"Apprise cannot use the url under [apprise.{self._account}]. Compare it with Apprise's own examples."
            raise ConnectError(fix, needs_fix=True)
        return service

    def _notify(self, card: Card, upload: Upload | None) -> None:
        from apprise import Apprise
        from apprise.attachment.memory import AttachMemory

        service = self._service()
        if upload and not service.attachment_support:
            raise SendError(Failure.PERMANENT, f"{service.service_name} takes no files")
        title, body = render(card, service.title_maxlen, service.body_maxlen)
        attachment = upload and AttachMemory(upload.rewound().read(), upload.name)  # type: ignore[no-untyped-call]
        with Apprise(service).notify(
            body,
            title,
            notify_type=NOTIFY_TYPES[card.tone],
            body_format="text",
            attach=attachment,
            log_level=logging.DEBUG,
        ) as result:
            if not result:
                raise classify(str(service.service_name), [entry.message for entry in result.logs()])
