from adapters.contract import PlatformLimits, Rate
from bot.delivery.rate_limit import RateLimiter
from ledger.addresses import Address

DM, GROUP, TOPIC = map(Address.parse, ("telegram:1", "telegram:-1", "telegram:-1:topic:2"))


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_request_counts_from_its_end_and_topics_share_their_chats_allowance():
    clock = Clock()
    rate_limiter = RateLimiter(PlatformLimits(per_chat=(Rate(1, 1),)), clock)
    slot = rate_limiter.take(GROUP)
    clock.now = 5
    assert (rate_limiter.seconds_until_free(TOPIC), rate_limiter.seconds_until_free(DM)) == (1, 0)
    slot.spend()
    clock.now = 5.25
    assert rate_limiter.seconds_until_free(GROUP) == 0.75


def test_groups_edits_and_the_account_have_allowances_of_their_own():
    rate_limiter = RateLimiter(
        PlatformLimits(per_shared_chat=(Rate(2, 60),), per_account=(Rate(4, 2),), edits_per_account=(Rate(1, 30),)),
        Clock(),
    )
    for address, editing in ((GROUP, False), (TOPIC, False), (DM, True)):
        rate_limiter.take(address, editing=editing).spend()
    assert [
        rate_limiter.seconds_until_free(GROUP),
        rate_limiter.seconds_until_free(DM),
        rate_limiter.seconds_until_free(DM, editing=True),
    ] == [60, 0, 30]
    rate_limiter.take(DM).spend()
    assert rate_limiter.seconds_until_free(DM) == 2


def test_results_leave_a_tenth_of_the_accounts_allowance_to_answers():
    rate_limiter = RateLimiter(PlatformLimits(per_account=(Rate(30, 1),)), Clock())
    waits = []
    for _ in range(31):
        waits.append((rate_limiter.seconds_until_free(DM), rate_limiter.seconds_until_free(DM, answering=True)))
        rate_limiter.take(GROUP).spend()
    assert waits == [(0, 0)] * 27 + [(1, 0)] * 3 + [(1, 1)]


def test_live_cards_leave_half_of_an_allowance_to_results():
    rate_limiter = RateLimiter(PlatformLimits(per_shared_chat=(Rate(20, 60),)), Clock())
    for _ in range(10):
        assert rate_limiter.seconds_until_free(GROUP, editing=True) == 0
        rate_limiter.take(GROUP, editing=True).spend()
    assert (rate_limiter.seconds_until_free(GROUP, editing=True), rate_limiter.seconds_until_free(GROUP)) == (60, 0)


def test_an_unused_slot_costs_nothing_and_a_hold_lasts_as_long_as_asked():
    rate_limiter = RateLimiter(PlatformLimits(per_chat=(Rate(1, 1),)), Clock())
    rate_limiter.take(DM).give_back_if_unspent()
    rate_limiter.hold(GROUP, 300)
    assert (rate_limiter.seconds_until_free(DM), rate_limiter.seconds_until_free(TOPIC)) == (0, 300)


def test_a_flood_in_a_group_keeps_within_its_allowance_and_never_makes_a_long_wait():
    clock, sent_at, waits = Clock(), [], []
    rate_limiter = RateLimiter(PlatformLimits(per_chat=(Rate(1, 1),), per_shared_chat=(Rate(20, 60),)), clock)
    for _ in range(200):
        waits.append(rate_limiter.seconds_until_free(GROUP))
        clock.now += waits[-1]
        rate_limiter.take(GROUP).spend()
        sent_at.append(clock.now)
    assert max(waits) < 10
    assert min(later - earlier for earlier, later in zip(sent_at, sent_at[20:], strict=False)) > 59.999
    assert clock.now < 11 * 60


def test_an_upload_under_way_does_not_use_up_the_allowance_of_text():
    clock = Clock()
    rate_limiter = RateLimiter(PlatformLimits(per_chat=(Rate(1, 1),)), clock)
    slot = rate_limiter.take(DM, uploading=True)
    clock.now = 5
    assert rate_limiter.seconds_until_free(DM) == 0
    slot.spend()
    assert rate_limiter.seconds_until_free(DM) == 1
