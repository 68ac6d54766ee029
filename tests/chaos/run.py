"""The chaos run.

Tasks are reported to a real service on three fake platforms. The service is killed again and again, often at the very
moment of a send, and the platforms fail in every way they can. At the end, each chat is read as its people would:
its results, digests, files, live cards, questions, sent messages and checks' alerts.
The seed fixes the plan of tasks, faults and kills; how they interleave is up to the machine.
"""

import asyncio
import itertools
import json
import random
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.delivery import outbox
from tests.chaos.reading import ICONS, Chats
from tests.fakes.server import FAULTS
from tests.fakes.waiting import until
from tests.support.home import FAKES, Home

PEOPLE_PER_PLATFORM = 4
CHATS_PER_PLATFORM = 8
FAULT_SHARE = 0.15
WAYS = {7: "command", 17: "job", 27: "cron", 37: "flow", 47: "approval"}
WAYS |= {2: "message", 12: "question", 32: "check", 42: "fan_out"}
BURST = range(20, 27)  # Of each hundred, these end together in one chat, and so leave as a digest.


@dataclass
class Work:
    title: str
    request: dict
    status: str
    belongs_in: set[str]
    way: str  # "api", or one of WAYS.
    files: dict[str, bytes]

    @property
    def requesters_dm(self):
        return dm(self.request["requestedBy"][:-1], self.request["requestedBy"][-1])


@dataclass
class Report:
    tasks: int
    blows: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    lost: list = field(default_factory=list)
    misplaced: list = field(default_factory=list)
    doubled: Counter = field(default_factory=Counter)  # Further copies with no label, by platform.
    unlabelled: list = field(default_factory=list)  # What those are copies of.
    repeated: Counter = field(default_factory=Counter)  # Further copies with one.
    stale: list = field(default_factory=list)  # Live cards that never ended, and questions that kept their buttons.
    seen: Counter = field(default_factory=Counter)
    refused_payloads: int = 0
    commands: int = 0
    not_run_once: list = field(default_factory=list)  # Jobs, cron slots and flow steps.
    may_repeat: tuple = ("telegram", "slack files")

    @property
    def kept_the_promise(self):
        faultless = not (self.lost or self.misplaced or self.doubled or self.refused_payloads or self.not_run_once)
        return faultless and not self.stale and set(self.repeated) <= set(self.may_repeat)

    def __str__(self):
        kinds = ", ".join(f"{fault}: {count}" for fault, count in sorted(self.faults.items()))
        rows = {
            "Results owed": self.tasks,
            **self.seen,
            **self.blows,
            "Faults": f"{self.faults.total()} ({kinds})",
            "Lost": f"{len(self.lost)} {self.lost[:5] or ''}",
            "In the wrong place": f"{len(self.misplaced)} {self.misplaced[:5] or ''}",
            **{
                f"Doubled on {name}": f"{self.doubled[name]} unlabelled, {self.repeated[name]} labelled"
                for name in (*FAKES, "slack files")
            },
            "Doubled with no label": f"{len(self.unlabelled)} {self.unlabelled[:5] or ''}",
            "Left out of date": f"{len(self.stale)} {self.stale[:5] or ''}",
            "Not run exactly once": f"{len(self.not_run_once)} of {self.commands} {self.not_run_once[:5] or ''}",
            "Payloads refused": self.refused_payloads,
        }
        return "\n".join(f"{name:<24}{value}".rstrip() for name, value in rows.items())


def dm(platform, number):
    return {"telegram": "telegram:1{}", "slack": "slack:user:U{}", "discord": "discord:user:1{}"}[platform].format(
        number
    )


def chat(platform, number):
    forms = {
        "telegram": ("telegram:-100{}", "telegram:-100{}:topic:7"),
        "slack": ("slack:channel:C{}", "slack:channel:C{}:thread:171.001"),
        "discord": ("discord:channel:70{}",) * 2,
    }
    return forms[platform][number % 2].format(number)


def plan(chance, count):
    """Chat 0 of each platform refuses the bot."""
    for number in range(count):
        platform, person = chance.choice(list(FAKES)), chance.randrange(PEOPLE_PER_PLATFORM)
        platform = "telegram" if WAYS.get(number % 50) in ("job", "question") else platform
        place = chance.randrange(-2, CHATS_PER_PLATFORM)
        if number % 100 in BURST:
            platform, place = list(FAKES)[number // 100 % 3], 1
        requester, way = f"{platform}{person}", WAYS.get(number % 50, "api")
        to = {-2: None, -1: dm(platform, person)}.get(place, chat(platform, max(0, place)))
        request = {
            "to": to,
            "requestedBy": requester,
            "notifyPolicy": chance.choice(["done_only"] * 7 + ["state_changes"]),
        }
        belongs_in = {to if place > 0 else dm(platform, person)}
        yield Work(
            f"work{number}x",
            request,
            chance.choice(["succeeded"] * 3 + ["failed"]),
            belongs_in,
            way,
            {f"file{number}{part}.bin": chance.randbytes(2000) for part in "ab" if number % 20 == 3},
        )


@dataclass
class Ambush:
    home: Home
    signal: int
    platforms: list


class Chaos:
    def __init__(self, homes, fakes, seed, tasks, rounds):
        self.homes, self.home, self.fakes, self.rounds = homes, homes[0], fakes, rounds
        self.chance = random.Random(seed)
        self.work = list(plan(self.chance, tasks))
        self.report = Report(len(self.work))
        self.entry_nodes = itertools.cycle(homes)
        self.ambush = None
        self.expected_runs = []

    async def run(self, **settings):
        people = {f"{name}{n}": {"ids": [dm(name, n)]} for name in FAKES for n in range(PEOPLE_PER_PLATFORM)}
        jobs = {
            work.title: {"command": self.script(work.title, work), "allow": [work.request["requestedBy"]]}
            for work in self.work
            if work.way == "job"
        }
        for name, fake in self.fakes.items():
            fake.refuse(chat(name, 0))
            fake.enforce_rates = True
            fake.fault = self.faults_for(name, random.Random(self.chance.random()))
        for home in self.homes:
            home.reserve_port()
            home.configure(*self.fakes.values(), owner="telegram0", people=people, jobs=jobs, **settings)
            await home.serve()
        async with httpx.AsyncClient(timeout=30) as self.api:
            async with asyncio.TaskGroup() as reporters:
                for round_number in range(self.rounds):
                    await asyncio.gather(*(fake.connected() for fake in self.fakes.values()))
                    lifetime = self.chance.uniform(0.5, 5)
                    for number, work in enumerate(self.work):
                        is_in_burst = number % 100 in BURST
                        if (number // 100 if is_in_burst else number) % self.rounds == round_number:
                            delay = lifetime if is_in_burst else self.chance.uniform(0, lifetime)
                            reporters.create_task(self.do(work, delay))
                    await asyncio.sleep(lifetime)
                    await self.disturb(round_number)
            with suppress(TimeoutError):
                await until(self.all_delivered, 60 + len(self.work) / 4)
            await until(self.outbox_is_empty, 120 + len(self.work) / 4)
        for home in self.homes:
            await home.stop()
        await self.take_stock()
        return self.report

    def faults_for(self, platform, chance):
        def fault():
            if self.ambush and platform in self.ambush.platforms:
                ambush, self.ambush = self.ambush, None
                ambush.home.send(ambush.signal)
                return chance.choice(["hang", "hang_after_accept"])
            if chance.random() < FAULT_SHARE:
                self.report.faults[chosen := chance.choice(FAULTS)] += 1
                return chosen
            return None

        return fault

    async def disturb(self, _):
        await self.kill(self.home, FAKES)

    async def kill(self, home, platforms):
        await self.strike(Ambush(home, signal.SIGKILL, platforms))
        assert await home.stop(signal.SIGKILL) == -9
        self.report.blows["Kills"] += 1
        await home.serve()

    async def strike(self, ambush):
        """Half the time, at the very moment of a send."""
        self.ambush = ambush if self.chance.random() < 0.5 else None
        with suppress(TimeoutError):
            await until(lambda: not self.ambush, 2)
        self.ambush = None
        ambush.home.send(ambush.signal)

    async def do(self, work, delay):
        await asyncio.sleep(delay)
        request = work.request
        if work.way != "api":
            await getattr(self, f"start_{work.way}")(work)
            return
        task = await self.call("/v1/tasks", {"task": work.title, **request}, {"Idempotency-Key": work.title})
        await self.call(f"/v1/tasks/{task['taskId']}/progress", {"text": "half way", "percent": 50})
        for name, data in work.files.items():
            await self.call(f"/v1/tasks/{task['taskId']}/files/{name}", data)
        if request["notifyPolicy"] == "state_changes":
            await asyncio.sleep(4)  # So that its card is posted and edited.
        await self.call(f"/v1/tasks/{task['taskId']}/finish", {"status": work.status})

    def script(self, name, work=None):
        self.expected_runs.append(name)
        return f"echo {name} >> {self.home.path}/ran; sleep 0.5; exit {int(bool(work) and work.status == 'failed')}"

    async def cli(self, work, *arguments, command=()):
        to = ["--to", work.request["to"]] if work.request["to"] else []
        return await next(self.entry_nodes).cli(*arguments, "--for", work.request["requestedBy"], *to, *command)

    async def start_command(self, work):
        await self.cli(work, "run", "--label", work.title, command=["sh", "-c", self.script(work.title, work)])

    async def start_cron(self, work):
        await self.cli(
            work,
            "cron",
            "add",
            "--name",
            work.title,
            "--at",
            "1s",
            "--announce",
            "--command",
            self.script(work.title, work),
        )

    async def start_approval(self, work):
        """Decided once its question has been seen, and not by a button, so that the service must edit each copy."""
        approver = work.request["requestedBy"]
        await self.start_flow(work, {"approval": {"prompt": "Go on?", "approvers": [approver]}})
        with suppress(TimeoutError):  # It is then reported as lost.
            approval_id = await until(lambda: self.chats().question_ids.get(work.title) or asyncio.sleep(1), 300)
            while (
                "PostgreSQL ledger"
                in (await self.home.cli("tasks", "flow", "approve", approval_id, "--for", approver)).err
            ):
                await asyncio.sleep(0.5)

    async def start_message(self, work):
        await self.call("/v1/messages", self.spoken(work, ICONS[work.status]), {"Idempotency-Key": work.title})

    async def start_question(self, work):
        """Answered on Telegram, as `start_job` is. The asker sends the result only once it has heard the yes."""
        (place,), asking = work.belongs_in, self.spoken(work, "Go on?")
        question_id = (await self.call("/v1/questions", asking, {"Idempotency-Key": f"ask {work.title}"}))["questionId"]

        async def is_approved():
            await asyncio.sleep(1)
            return (await self.call(f"/v1/questions/{question_id}"))["status"] == "approved"

        with suppress(TimeoutError):  # It is then reported as lost.
            await self.seen("question", work)
            await self.fakes["telegram"].command(place, work.requesters_dm, f"approve {question_id}", wait=False)
            await until(is_approved, 300)
            await self.start_message(work)

    async def start_check(self, work):
        """One failure, and once its alert is seen, the success whose recovery is the result."""
        work.status = "succeeded"
        await self.cli(work, "checks", "add", work.title)
        for status in ("failed", "succeeded"):
            run = {"task": "A run", "check": work.title, "status": status, "requestedBy": work.request["requestedBy"]}
            await self.call("/v1/tasks", run, {"Idempotency-Key": f"{status} {work.title}"})
            with suppress(TimeoutError):
                await self.seen("alert", work)

    async def start_fan_out(self, work):
        items = [f"{work.title}-{number}" for number in range(4)]
        self.expected_runs += items
        step = {"id": "one", "run": f"echo $item.json >> {self.home.path}/ran; sleep 0.5"}
        loop = {"id": "each", "for_each": items, "concurrency": 2, "steps": [step]}
        beside = {"id": "beside", "run": self.script(f"{work.title}-beside")}
        await self.start_flow(work, {"parallel": {"branches": [loop, beside]}})

    def spoken(self, work, words):
        return {"text": f"{words} {work.title}", "to": work.request["to"], "requestedBy": work.request["requestedBy"]}

    async def seen(self, kind, work):
        await until(lambda: (kind, work.title) in self.chats().copies or asyncio.sleep(1), 300)

    async def start_flow(self, work, middle=None):
        first, last = self.script(f"{work.title}-first"), self.script(f"{work.title}-last", work)
        steps = [
            {"id": "first", "run": first},
            {"id": "middle", **(middle or {"wait": "1s"})},
            {"id": "last", "run": last},
        ]
        (self.home.path / f"{work.title}.json").write_text(json.dumps({"steps": steps}))
        await self.cli(work, "tasks", "flow", "run", self.home.path / f"{work.title}.json")

    async def start_job(self, work):
        """Typed on Telegram, which alone keeps a command until the bot has confirmed it."""
        (place,) = work.belongs_in
        await self.fakes["telegram"].command(place, work.requesters_dm, f"run {work.title}", wait=False)

    async def call(self, path, body=None, headers=None):
        """Repeat until it is answered, as a reporter does."""
        while True:
            with suppress(httpx.TransportError):
                home = next(self.entry_nodes)
                token = {"Authorization": f"Bearer {home.token}"}
                method, form = ("PUT", "content") if isinstance(body, bytes) else ("POST" if body else "GET", "json")
                answer = await self.api.request(
                    method, home.url + path, headers=token | (headers or {}), **{form: body}
                )
                if answer.status_code != 503:
                    return answer.raise_for_status().json()
            await asyncio.sleep(0.5)

    async def all_delivered(self):
        await asyncio.sleep(1)
        return not self.chats().lost

    async def outbox_is_empty(self):
        """A result that has arrived may still be in doubt, and about to be sent again."""
        async with SettingsProvider(StateFolder(self.home.state)).open_ledger() as ledger:
            return not await ledger.read(outbox.addresses_in_use)

    def chats(self):
        return Chats(self.fakes, self.work)

    def further_copies(self, seen):
        return seen[1:]

    async def take_stock(self):
        async with SettingsProvider(StateFolder(self.home.state)).open_ledger() as ledger:
            every_card = "SELECT card_address, card_message_id FROM task_delivery_state"
            cards = await ledger.read(lambda tx: tx.rows(every_card))
        known = {(row[0], row[1].rpartition(":")[2]) for row in cards if row[1]}
        chats, report = Chats(self.fakes, self.work, known), self.report
        report.lost, report.misplaced, report.stale, report.seen = chats.lost, chats.misplaced, chats.stale, chats.seen
        report.refused_payloads = sum(len(fake.violations) for fake in self.fakes.values())
        runs = Counter((self.home.path / "ran").read_text().split())
        report.commands = len(self.expected_runs)
        report.not_run_once = [(name, runs[name]) for name in self.expected_runs if runs[name] != 1]
        for what, seen in chats.copies.items():
            for platform, is_labelled in self.further_copies(seen):
                (report.repeated if is_labelled else report.doubled)[platform] += 1
                report.unlabelled += [] if is_labelled else [what]
