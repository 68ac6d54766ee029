"""Any order of reports, sends, failures and sweeps keeps the two promises."""

import asyncio
from collections import Counter, defaultdict

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from ledger.addresses import Origin
from ledger.delivery import messages, outbox
from ledger.delivery.routing import FailureKind
from ledger.maintenance import sweep
from ledger.tasks import leases, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import Lease
from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import HOUR, MINUTE
from tests.support.ledgers import ANA, ME, ClockedLedger

CHATS = ["slack:channel:C1", "telegram:-5"]
DMS = {person.name: {str(address) for address in person.ids} for person in (ME, ANA)}
ENDINGS = [status for status in Status if not status.is_active]


class TasksAndDeliveries(RuleBasedStateMachine):
    made = Bundle("made")

    def __init__(self, database):
        super().__init__()
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.ledger = ClockedLedger(database)
        self.allowed = {}
        self.first_ending = {}
        self.copies = defaultdict(list)  # For each notice, whether each copy that reached a chat was labelled.

    def teardown(self):
        with self.runner:
            self.run(self.ledger.store.close())

    @rule(
        target=made,
        to=st.sampled_from([None, *CHATS]),
        requester=st.sampled_from(list(DMS)),
        policy=st.sampled_from([NotifyPolicy.DONE_ONLY, *NotifyPolicy]),
        lease=st.sampled_from([None, Lease(MINUTE)]),
        ending=st.sampled_from([None, *ENDINGS]),
    )
    def create(self, to, requester, policy, lease, ending):
        origin = Origin.parse(to) if to else Origin()
        task = self.run(self.ledger.started(origin=origin, requester=requester, notify_policy=policy, lease=lease))
        self.allowed[task.task_id] = {to, *DMS[requester]}
        return self.run(self.ledger.finish(task, ending)) if ending else task

    @rule(task=made, status=st.sampled_from(ENDINGS))
    def finish(self, task, status):
        self.run(self.ledger.finish(task, status))

    @rule(task=made)
    def cancel(self, task):
        self.run(self.ledger.change(transitions.cancel, task, "me"))

    @rule(place=st.sampled_from([*CHATS, "slack:user:U1", "discord:user:66"]))
    def speak(self, place):
        self.run(self.ledger.speak(place))

    @rule(duration=st.sampled_from([MINUTE, 10 * MINUTE, 25 * HOUR]))
    def let_time_pass(self, duration):
        if self.ledger.skipped + duration < 6 * 24 * HOUR:  # Pruning has tests of its own.
            self.run(self.ledger.serve_for(duration))
        self.run(self.ledger.write(sweep.settle_deliveries))
        self.run(self.ledger.write(leases.end_overdue))

    @rule(
        fates=st.lists(
            st.sampled_from(["sent", "busy", "refused", "unknown", "crash", "crash after posting"]),
            min_size=1,
            max_size=5,
        )
    )
    def send(self, fates):
        for fate in fates:
            self.run(self.ledger.beat())
            for address in self.run(self.ledger.due()):
                self.run(self._attempt(address, fate))

    async def _attempt(self, address, fate):
        write = self.ledger.write
        message = await self.ledger.claim(address)
        if not message.sending:
            message = await write(outbox.begin_attempt, await write(outbox.record_unsettled, message))
        for notice in await self.ledger.read(messages.notices_in, message):
            assert address in self.allowed[notice.task_id]
            if fate in ("sent", "unknown", "crash after posting"):
                self.copies[notice.id].append(message.unsettled)
        if fate == "sent":
            await write(outbox.record_sent, message, "1")
        elif fate == "busy":
            await write(outbox.record_not_sent, message, fate, 0, doubt_remains=False)
        elif fate == "refused":
            await write(outbox.give_up, message, fate, FailureKind.REFUSED, doubt_remains=False)
        elif fate == "unknown":
            await write(outbox.record_unknown, message, fate, 0)

    @invariant()
    def the_first_terminal_status_stands_and_owes_one_result(self):
        results = Counter(notice.task_id for notice in self.run(self.ledger.notices("kind = 'result'")))
        for task in self.run(self.ledger.read(tasks.select, "TRUE")):
            if task.task_id in self.first_ending or not task.status.is_active:
                assert self.first_ending.setdefault(task.task_id, task.status) == task.status
            assert results[task.task_id] == (not task.status.is_active and task.notify_policy != "silent")

    @invariant()
    def every_notice_is_delivered_or_still_on_its_way(self):
        on_its_way = f"""state IN ('queued', 'addressed') OR id IN (
            SELECT notice_id FROM message_notices JOIN messages ON id = message_id WHERE {messages.UNSENT})"""
        for notice in self.run(self.ledger.notices(f"NOT ({on_its_way})")):
            assert self.copies[notice.id]
        assert all(all(labelled[1:]) for labelled in self.copies.values())


def test_no_order_of_events_loses_doubles_or_misroutes_a_result(empty_database):
    quick = settings(
        derandomize=True,
        max_examples=25,
        stateful_step_count=25,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: TasksAndDeliveries(empty_database()), settings=quick)
