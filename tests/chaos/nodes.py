"""The chaos run on several nodes, which are killed and frozen while their database crashes."""

import asyncio
import signal

from tests.chaos.run import Ambush, Chaos
from tests.support import postgres
from tests.support.home import FAKES
from tests.support.nodes import holder_of


class NodeChaos(Chaos):
    def __init__(self, restart_database, *given):
        super().__init__(*given)
        self.restart_database = restart_database
        self.report.may_repeat = (*FAKES, "slack files")

    async def disturb(self, round_number):
        platform = self.chance.choice(list(FAKES))
        home = await holder_of(platform, self.homes)
        match round_number % 5:
            case 1:
                await self.strike(Ambush(home, signal.SIGSTOP, [platform]))
                await holder_of(platform, [other for other in self.homes if other is not home])
                await asyncio.sleep(self.chance.uniform(0, 2))
                home.send(signal.SIGCONT)
                self.report.blows["Freezes"] += 1
            case 2:
                await asyncio.to_thread(self.restart_database)
                self.report.blows["Database crashes"] += 1
            case _:
                await self.kill(home, [platform])

    def further_copies(self, seen):
        """A node that thaws may post its own copy after the labelled one."""
        return sorted(seen)[1:]

    async def cli(self, work, *arguments, command=()):
        """Try again after a refusal, as a person would. The command of `run` starts regardless."""
        while (result := await super().cli(work, *arguments, command=command)).code and not command:
            if "PostgreSQL ledger cannot be used" not in result.err:
                break
            if "may have been saved" in result.err and "flow" in arguments and await self.has_flow(work):
                break
        return result

    async def has_flow(self, work):
        """A second cron job of a name is refused, but a second flow would run."""
        while (listed := await self.home.cli("tasks", "flow", "list", "--json")).code:
            assert "PostgreSQL ledger cannot be used" in listed.err, listed.err
        return any(work.title in flow["goal"] for flow in listed.json["flows"])


async def run_on_nodes(*given, **settings):
    with postgres.own_server() as (url, restart):
        return await NodeChaos(restart, *given).run(database=url, **settings)
