"""The chaos run: `python -m tests.chaos`.

Tasks are reported to a real service on three fake platforms. The service is killed again and again, often at the very
moment of a send, and the platforms fail in every way they can. At the end, each chat is read as its people would.
The seed fixes the plan of tasks, faults and kills; how they interleave is up to the machine.
"""

import argparse
import asyncio
import random
import re
import socket
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from tests.fakes.server import FAULTS
from tests.fakes.waiting import until
from tests.support.home import FAKES, Home

PEOPLE_PER_PLATFORM = 4
CHATS_PER_PLATFORM = 8
FAULT_SHARE = 0.15


@dataclass
class Work:
    title: str
    request: dict
    status: str
    belongs_in: set[str]
    by_command: bool


@dataclass
class Report:
    tasks: int
    kills: int = 0
    faults: Counter = field(default_factory=Counter)
    lost: list = field(default_factory=list)
    misplaced: list = field(default_factory=list)
    doubled: Counter = field(default_factory=Counter)  # Further copies with no label, by platform.
    repeated: Counter = field(default_factory=Counter)  # Further copies with one.
    refused_payloads: int = 0

    @property
    def kept_the_promise(self):
        faultless = not (self.lost or self.misplaced or self.doubled or self.refused_payloads)
        return faultless and set(self.repeated) <= {"telegram"}

    def __str__(self):
        kinds = ", ".join(f"{fault}: {count}" for fault, count in sorted(self.faults.items()))
        rows = {
            "Results owed": self.tasks,
            "Kills": self.kills,
            "Faults": f"{self.faults.total()} ({kinds})",
            "Lost": f"{len(self.lost)} {self.lost[:5] or ''}",
            "In the wrong place": f"{len(self.misplaced)} {self.misplaced[:5] or ''}",
            **{
                f"Doubled on {name}": f"{self.doubled[name]} unlabelled, {self.repeated[name]} labelled"
                for name in FAKES
            },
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
        "discord": ("discord:channel:20{}",) * 2,
    }
    return forms[platform][number % 2].format(number)


def plan(chance, count):
    """Chat 0 of each platform refuses the bot."""
    for number in range(count):
        platform, person = chance.choice(list(FAKES)), chance.randrange(PEOPLE_PER_PLATFORM)
        requester, place = f"{platform}{person}", chance.randrange(-2, CHATS_PER_PLATFORM)
        to = {-2: None, -1: dm(platform, person)}.get(place, chat(platform, max(0, place)))
        request = {
            "to": to,
            "requestedBy": requester,
            "notifyPolicy": chance.choice(["done_only"] * 9 + ["state_changes"]),
        }
        belongs_in = {to if place > 0 else dm(platform, person)}
        yield Work(
            f"work{number}x", request, chance.choice(["succeeded"] * 3 + ["failed"]), belongs_in, number % 50 == 7
        )


class Chaos:
    def __init__(self, home, fakes, seed, tasks, kills):
        self.home, self.fakes, self.kills = home, fakes, kills
        self.chance = random.Random(seed)
        self.work = list(plan(self.chance, tasks))
        self.report = Report(len(self.work))
        self.kill_at_next_send = False

    async def run(self, **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        people = {f"{name}{n}": {"ids": [dm(name, n)]} for name in FAKES for n in range(PEOPLE_PER_PLATFORM)}
        self.home.configure(*self.fakes.values(), owner="telegram0", people=people, http={"port": port}, **settings)
        for name, fake in self.fakes.items():
            fake.refuse(chat(name, 0))
            fake.fault = self.faults_for(random.Random(self.chance.random()))
        await self.home.serve()
        headers = {"Authorization": f"Bearer {self.home.token}"}
        async with httpx.AsyncClient(base_url=self.home.url, headers=headers, timeout=30) as self.api:
            async with asyncio.TaskGroup() as reporters:
                for round_number in range(self.kills):
                    share = self.work[round_number :: self.kills]
                    await asyncio.gather(*(fake.connected() for fake in self.fakes.values()))
                    lifetime = self.chance.uniform(0.5, 5)
                    for work in share:
                        reporters.create_task(self.do(work, self.chance.uniform(0, lifetime)))
                    await asyncio.sleep(lifetime)
                    await self.kill(during_a_send=self.chance.random() < 0.5)
                    await self.home.serve()
            with suppress(TimeoutError):
                await until(self.all_delivered, 60 + len(self.work) / 4)
        await self.home.stop()
        self.read_the_chats()
        return self.report

    def faults_for(self, chance):
        def fault():
            if self.kill_at_next_send:
                self.kill_at_next_send = False
                self.home.service.kill()
                return chance.choice(["hang", "hang_after_accept"])
            if chance.random() < FAULT_SHARE:
                self.report.faults[chosen := chance.choice(FAULTS)] += 1
                return chosen
            return None

        return fault

    async def kill(self, during_a_send):
        self.kill_at_next_send = during_a_send
        with suppress(TimeoutError):
            await until(lambda: not self.kill_at_next_send, 2)
        self.kill_at_next_send = False
        with suppress(ProcessLookupError):
            self.home.service.kill()
        assert await self.home.service.wait() == -9
        assert "Traceback" not in self.home.log, self.home.log
        self.report.kills += 1

    async def do(self, work, delay):
        await asyncio.sleep(delay)
        request = work.request
        if work.by_command:
            options = [
                "--label",
                work.title,
                "--for",
                request["requestedBy"],
                *(["--to", request["to"]] if request["to"] else []),
            ]
            await self.home.cli("run", *options, "--", "true" if work.status == "succeeded" else "false")
            return
        task = await self.call("/v1/tasks", {"task": work.title, **request}, {"Idempotency-Key": work.title})
        await self.call(f"/v1/tasks/{task['taskId']}/progress", {"text": "half way", "percent": 50})
        await self.call(f"/v1/tasks/{task['taskId']}/finish", {"status": work.status})

    async def call(self, path, body, headers=None):
        """Repeat until it is answered, as a reporter does."""
        while True:
            with suppress(httpx.TransportError):
                answer = await self.api.post(path, json=body, headers=headers)
                if answer.status_code != 503:
                    return answer.raise_for_status().json()
            await asyncio.sleep(0.5)

    async def all_delivered(self):
        await asyncio.sleep(1)
        delivered, cursor = 0, {}
        while cursor is not None:
            page = (await self.api.get("/v1/tasks", params={"limit": 500, **cursor})).json()
            delivered += sum(task["deliveryStatus"] == "delivered" for task in page["tasks"])
            cursor = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
        return delivered >= len(self.work)

    def read_the_chats(self):
        by_title, copies = {work.title: work for work in self.work}, defaultdict(list)
        for name, fake in self.fakes.items():
            self.report.refused_payloads += len(fake.violations)
            for post in fake.posts:
                is_live_card = post.edits or re.search("(running|queued) for", post.text)
                for icon, title in re.findall(r"(\S) (work\d+x)", post.text):
                    work = by_title[title]
                    if post.address not in work.belongs_in:
                        self.report.misplaced.append((title, post.address))
                    elif not is_live_card and icon == {"succeeded": "✅", "failed": "❌"}[work.status]:
                        copies[title].append((name, "may be a repeat" in post.text))
        self.report.lost = [title for title in by_title if not copies[title]]
        for seen in copies.values():
            for platform, is_labelled in seen[1:]:
                (self.report.repeated if is_labelled else self.report.doubled)[platform] += 1


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--database", help="the URL of an empty PostgreSQL database; by default, SQLite")
    options, began = parser.parse_args(), time.monotonic()
    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.push_async_callback(home.close)
        fakes = {name: await stack.enter_async_context(fake()) for name, fake in FAKES.items()}
        settings = {"database": options.database} if options.database else {}
        report = await Chaos(home, fakes, options.seed, options.tasks, options.kills).run(**settings)
    print(f"{report}\n{'Seconds':<22}{time.monotonic() - began:.0f}")
    return 0 if report.kept_the_promise else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
