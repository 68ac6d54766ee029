"""`/metrics`, for Prometheus. Every figure is read from the ledger when it is asked for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from bot.operations import views
from bot.web.common import TheCaller, TheLedger, guarded_router
from ledger.checks import listing as check_listing
from ledger.delivery import stats
from ledger.errors import Forbidden
from ledger.nodes import AccountState
from ledger.tasks import listing
from ledger.tasks.records import Runtime, Status
from ledger.timing import SECOND
from ledger.transaction import Tx

_QUANTILES = (0.5, 0.9, 0.99, 1.0)

router = guarded_router("")


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@router.get("/metrics", response_class=PlainTextResponse, response_model=None)
async def metrics(ledger: TheLedger, caller: TheCaller) -> Response:
    """Return the metrics in Prometheus's text format. Only for the operator token."""
    if caller.token:
        raise Forbidden("The metrics need the operator token.")
    return Response(generate_latest(await ledger.read(_scrape)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _scrape(tx: Tx) -> _Scrape:
    return _Scrape(
        [await _tasks(tx), *await _checks(tx), *await _outbox(tx), await _delivery_delay(tx), *await _accounts(tx)]
    )


async def _tasks(tx: Tx) -> Metric:
    family = GaugeMetricFamily("taskbell_tasks", "Tasks in the ledger.", labels=("status", "runtime"))
    counted = {(status, runtime): number for status, runtime, number in await listing.groups(tx)}
    for group in product(Status, Runtime):  # Zeros too, so that no series comes and goes.
        family.add_metric(group, counted.get(group, 0))
    return family


async def _checks(tx: Tx) -> tuple[Metric, ...]:
    counts = await check_listing.counts(tx)
    family = GaugeMetricFamily("taskbell_checks", "Checks in each state.", labels=("state",))
    for state, number in counts.by_state.items():
        family.add_metric((state,), number)
    return (
        family,
        GaugeMetricFamily("taskbell_checks_muted", "Checks that are muted.", counts.muted),
        GaugeMetricFamily("taskbell_checks_acknowledged", "Checks down and acknowledged.", counts.acknowledged),
    )


async def _outbox(tx: Tx) -> tuple[Metric, Metric]:
    depth = GaugeMetricFamily("taskbell_outbox_depth", "What waits to be sent.", labels=("queue",))
    age = GaugeMetricFamily("taskbell_outbox_oldest_age_seconds", "The longest wait so far.", labels=("queue",))
    for name, queue in (await stats.queues(tx)).items():
        depth.add_metric((name,), queue.depth)
        age.add_metric((name,), queue.oldest_age / SECOND)
    return depth, age


async def _delivery_delay(tx: Tx) -> Metric:
    family = Metric("taskbell_delivery_delay_seconds", "From result to delivery, over the last hour.", "summary")
    delays = await stats.recent_delays(tx)
    for quantile in _QUANTILES:
        delay = delays[math.ceil(quantile * len(delays)) - 1] / SECOND if delays else math.nan
        family.add_sample(family.name, {"quantile": str(quantile)}, delay)
    return family


async def _accounts(tx: Tx) -> tuple[Metric, Metric]:
    family = GaugeMetricFamily(
        "taskbell_account_state", "1 for the state that a bot account is in.", labels=("platform", "account", "state")
    )
    failing = GaugeMetricFamily(
        "taskbell_sends_failing_since_seconds",
        "The Unix time since which an account's sends fail. Absent while they work.",
        labels=("platform", "account", "reason"),
    )
    service = await views.running_service(tx)
    for health in service.accounts if service else ():
        for state in AccountState:
            family.add_metric((health.channel, health.account, state), health.state == state)
        if health.failing_since:
            failing.add_metric((health.channel, health.account, health.failure), health.failing_since / SECOND)
    return family, failing
