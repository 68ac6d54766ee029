import pytest

from ledger.addresses import Address, AddressError, Origin
from ledger.errors import Invalid
from tests.support.ledgers import PEOPLE


@pytest.mark.parametrize(
    ("written", "parts"),
    [
        ("telegram:111", ("telegram", "111", "default", None)),
        ("telegram:-100123:topic:42@work", ("telegram", "-100123", "work", "42")),
        ("slack:user:U1", ("slack", "user:U1", "default", None)),
        ("slack:channel:C1:thread:171.001", ("slack", "channel:C1", "default", "171.001")),
        ("discord:channel:200", ("discord", "channel:200", "default", None)),
        ("console", ("console", "console", "default", None)),
    ],
)
def test_an_address_reads_and_writes_the_same(written, parts):
    assert Address.parse(written) == Address(*parts)
    assert str(Address(*parts)) == written


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Slack:Channel:c1 ", "slack:channel:C1"),
        ("telegram:-100123:topic:1", "telegram:-100123"),
        ("CONSOLE", "console"),
    ],
)
def test_an_address_is_read_as_it_was_meant(typed, meant):
    assert str(Address.parse(typed)) == meant


@pytest.mark.parametrize(
    "written",
    [
        *(
            "",
            "111",
            "irc:x",
            "telegram",
            "telegram:",
            "telegram:abc",
            "telegram:111@",
            "telegram:1:topic:",
            "telegram:١١١",
        ),
        *(
            "slack:C1",
            "slack:channel:#general",
            "slack:channel:C1:thread:x",
            "discord:200",
            "discord:channel:2:thread:3",
        ),
        "telegram:111@two words",
    ],
)
def test_a_malformed_address_is_refused(written):
    with pytest.raises(AddressError):
        Address.parse(written)


def test_loose_parts_may_repeat_the_platform():
    assert Origin.of(None, "telegram:111") == Origin.of("telegram", "telegram:111") == Origin("telegram", "111")


@pytest.mark.parametrize(
    ("origin", "route", "completed"),
    [
        (Origin("slack"), "slack:channel:C1:thread:1.2@work", "slack:channel:C1:thread:1.2@work"),
        (Origin("slack", "channel:C2"), "slack:channel:C1:thread:1.2@work", "slack:channel:C2@work"),
        (Origin(to="222"), "telegram:111:topic:5", "telegram:222"),
        (Origin("telegram", "111"), "slack:user:U1@work", "telegram:111"),
        (Origin("telegram", "111", "home"), "telegram:222@work", "telegram:111@home"),
        (Origin("telegram"), "slack:user:U1", None),
        (Origin("slack", account="work"), "slack:user:U1", None),
        (Origin(to="channel:C1"), "discord:user:55", None),
        (Origin(thread="1.2"), "telegram:111", None),
        (Origin("telegram"), None, None),
    ],
)
def test_an_origin_is_completed_without_mixing_platforms_or_accounts(origin, route, completed):
    assert origin.completed_from(route and Address.parse(route)) == (completed and Address.parse(completed))


@pytest.mark.parametrize(
    ("place", "key"),
    [
        ("telegram:111", "agent:main:main"),
        ("slack:user:U1:thread:1.2@work", "agent:main:main"),
        ("console", "agent:main:main"),
        ("discord:user:66", "agent:main:direct:ana"),
        ("telegram:999", "agent:main:telegram:direct:999"),
        ("telegram:-100123:topic:42", "agent:main:telegram:group:-100123:topic:42"),
        ("slack:channel:C1:thread:171.001", "agent:main:slack:channel:C1:thread:171.001"),
        ("discord:channel:200", "agent:main:discord:channel:200"),
    ],
)
def test_each_place_has_its_session(place, key):
    stored = PEOPLE.session_at(Address.parse(place))
    assert PEOPLE.public_key(stored) == key
    assert PEOPLE.checked_key(key) == stored


@pytest.mark.parametrize("key", ["main", "agent:main:direct:nobody", "agent:main:slack:channel:#x", "agent:main:"])
def test_a_session_that_cannot_exist_is_refused(key):
    with pytest.raises(Invalid):
        PEOPLE.checked_key(key)
