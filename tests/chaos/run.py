"""The chaos run.

Tasks are reported to a real service on three fake platforms. The service is killed again and again, often at the very
moment of a send, and the platforms fail in every way they can. At the end, each chat is read as its people would.
The seed fixes the plan of tasks, faults and kills; how they interleave is up to the machine.
"""

import asyncio
import itertools
import json
import random
import re
import signal
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger import outbox
from tests.fakes.server import FAULTS
from tests.fakes.waiting import until
from tests.support.home import FAKES, Home

PEOPLE_PER_PLATFORM = 4
CHATS_PER_PLATFORM = 8
FAULT_SHARE = 0.15
WAYS = {7: "command", 17: "job", 27: "cron", 37: "flow"}


@dataclass
class Work:
    title: str
    request: dict
    status: str
    belongs_in: set[str]
    way: str  # Over the API, or as a command, a job, a cron run or a flow.


@dataclass
class Report:
    tasks: int
    blows: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    lost: list = field(default_factory=list)
    misplaced: list = field(default_factory=list)
    doubled: Counter = field(default_factory=Counter)  # Further copies with no label, by platform.
    repeated: Counter = field(default_factory=Counter)  # Further copies with one.
    refused_payloads: int = 0
    commands: int = 0
    not_run_once: list = field(default_factory=list)  # Jobs, cron slots and flow steps.
    may_repeat: tuple = ("telegram",)

    @property
    def kept_the_promise(self):
        faultless = not (self.lost or self.misplaced or self.doubled or self.refused_payloads or self.not_run_once)
        return faultless and set(self.repeated) <= set(self.may_repeat)

    def __str__(self):
        kinds = ", ".join(f"{fault}: {count}" for fault, count in sorted(self.faults.items()))
        rows = {
            "Results owed": self.tasks,
            **self.blows,
            "Faults": f"{self.faults.total()} ({kinds})",
            "Lost": f"{len(self.lost)} {self.lost[:5] or ''}",
            "In the wrong place": f"{len(self.misplaced)} {self.misplaced[:5] or ''}",
            **{
                f"Doubled on {name}": f"{self.doubled[name]} unlabelled, {self.repeated[name]} labelled"
                for name in FAKES
            },
            "Not run exactly once": f"{len(self.not_run_once)} of {self.commands} {self.not_run_once[:5] or ''}",
            "Payloads refused": self.refused_payloads,
        }
        return "\n".join(f"{name:<22}{value}".rstrip() for name, value in rows.items())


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
        platform = "telegram" if WAYS.get(number % 50) == "job" else platform
        requester, place = f"{platform}{person}", chance.randrange(-2, CHATS_PER_PLATFORM)
        to = {-2: None, -1: dm(platform, person)}.get(place, chat(platform, max(0, place)))
        request = {
            "to": to,
            "requestedBy": requester,
            "notifyPolicy": chance.choice(["done_only"] * 9 + ["state_changes"]),
        }
        belongs_in = {to if place > 0 else dm(platform, person)}
        yield Work(
            f"work{number}x",
            request,
            chance.choice(["succeeded"] * 3 + ["failed"]),
            belongs_in,
            WAYS.get(number % 50, "api"),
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
        self.doors = itertools.cycle(homes)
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
                    for work in self.work[round_number :: self.rounds]:
                        reporters.create_task(self.do(work, self.chance.uniform(0, lifetime)))
                    await asyncio.sleep(lifetime)
                    await self.disturb(round_number)
            with suppress(TimeoutError):
                await until(self.all_delivered, 60 + len(self.work) / 4)
            await until(self.outbox_is_empty, 120)
        for home in self.homes:
            await home.stop()
        self.take_stock()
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
        await self.call(f"/v1/tasks/{task['taskId']}/finish", {"status": work.status})

    def script(self, name, work=None):
        self.expected_runs.append(name)
        return f"echo {name} >> {self.home.path}/ran; sleep 0.5; exit {int(bool(work) and work.status == 'failed')}"

    async def cli(self, work, *arguments, command=()):
        to = ["--to", work.request["to"]] if work.request["to"] else []
        return await next(self.doors).cli(*arguments, "--for", work.request["requestedBy"], *to, *command)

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

    async def start_flow(self, work):
        first, last = self.script(f"{work.title}-first"), self.script(f"{work.title}-last", work)
        steps = [{"id": "first", "run": first}, {"id": "pause", "wait": "1s"}, {"id": "last", "run": last}]
        (self.home.path / f"{work.title}.json").write_text(json.dumps({"steps": steps}))
        await self.cli(work, "tasks", "flow", "run", self.home.path / f"{work.title}.json")

    async def start_job(self, work):
        """Typed on Telegram, which alone keeps a command until the bot has confirmed it."""
        (place,) = work.belongs_in
        await self.fakes["telegram"].command(
            place, dm("telegram", work.request["requestedBy"][-1]), f"run {work.title}", wait=False
        )

    async def call(self, path, body, headers=None):
        """Repeat until it is answered, as a reporter does."""
        while True:
            with suppress(httpx.TransportError):
                home = next(self.doors)
                token = {"Authorization": f"Bearer {home.token}"}
                answer = await self.api.post(home.url + path, json=body, headers=token | (headers or {}))
                if answer.status_code != 503:
                    return answer.raise_for_status().json()
            await asyncio.sleep(0.5)

    async def all_delivered(self):
        await asyncio.sleep(1)
        return not self.copies_in_the_chats()[1]

    async def outbox_is_empty(self):
        """A result that has arrived may still be in doubt, and about to be sent again."""
        async with SettingsProvider(StateFolder(self.home.state)).open_ledger() as ledger:
            return not await ledger.read(outbox.results_due)

    def copies_in_the_chats(self):
        """The copies of each result, the results that have none, and whatever is where it does not belong."""
        by_title, copies, misplaced = {work.title: work for work in self.work}, defaultdict(list), []
        for name, fake in self.fakes.items():
            for post in fake.posts:
                is_live_card = post.edits or post.is_reply or re.search("(running|queued) for|flow · ", post.text)
                # On Discord, the line that pings someone repeats the embed's title, for their lock screen.
                text = post.text.partition("\n")[2] if name == "discord" and post.pings else post.text
                for icon, title in re.findall(r"(\S) (work\d+x)", text):
                    work = by_title[title]
                    if post.address not in work.belongs_in:
                        misplaced.append((title, post.address))
                    elif not is_live_card and icon == {"succeeded": "✅", "failed": "❌"}[work.status]:
                        copies[title].append((name, "may be a repeat" in post.text))
        return copies, [title for title in by_title if not copies[title]], misplaced

    def further_copies(self, seen):
        return seen[1:]

    def take_stock(self):
        copies, self.report.lost, self.report.misplaced = self.copies_in_the_chats()
        self.report.refused_payloads = sum(len(fake.violations) for fake in self.fakes.values())
        runs = Counter((self.home.path / "ran").read_text().split())
        self.report.commands = len(self.expected_runs)
        self.report.not_run_once = [(name, runs[name]) for name in self.expected_runs if runs[name] != 1]
        for seen in copies.values():
            for platform, is_labelled in self.further_copies(seen):
                (self.report.repeated if is_labelled else self.report.doubled)[platform] += 1
