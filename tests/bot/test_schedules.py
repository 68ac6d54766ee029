"""Times as people type them, reminders, and the schedules of a chat and of the settings."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from bot.runtimes.times import parse_option, split_time
from ledger.cron import reminders
from ledger.errors import Invalid
from ledger.timing import DAY, HOUR
from tests.support.team import ANA, BEN, CHAT, CY, ME, OPEN_CHAT, PEOPLE

MADRID = ZoneInfo("Europe/Madrid")
FRIDAY = round(datetime(2027, 3, 26, 14, 30, tzinfo=MADRID).timestamp() * 1000)  # The clocks go forward on Sunday.
NIGHTLY = f"""
[jobs.nightly]
command = "./secret-line.sh"
allow = ["devs"]
owners = ["ops"]
schedule = "30 2 * * *"
tz = "Asia/Tokyo"
to = "{CHAT}"
"""


@pytest.mark.parametrize(
    ("when", "rest", "meant"),
    [
        ("20m", "2 days left", "03-26 14:50"),
        ("in an hour", "tea", "03-26 15:30"),
        ("1h 30m", "a meeting", "03-26 16:00"),
        ("17:00", "sun cream", "03-26 17:00"),
        ("17:00", "may 5 people come", "03-26 17:00"),
        ("9:00", "x", "03-27 09:00"),
        ("9:00:", "night shift ends", "03-27 09:00"),
        ("9am", "evening menu", "03-27 09:00"),
        ("20m", "UTC bug", "03-26 14:50"),
        ("12am", "x", "03-27 00:00"),
        ("Tomorrow 9am", "3 eggs", "03-27 09:00"),
        ("9.30 pm tomorrow", "x", "03-27 21:30"),
        ("friday 3pm", "x", "03-26 15:00"),
        ("friday 2pm", "x", "04-02 14:00"),
        ("at 5 pm on Monday", "x", "03-29 17:00"),
        ("in 2 days at 9am", "x", "03-28 09:00"),
        ("april 3rd", "x", "04-03 09:00"),
        ("2027-04-05T09:00+01:00", "x", "04-05 10:00"),
    ],
)
def test_a_time_is_read_from_the_start_of_a_text(when, rest, meant):
    at, left = split_time(f"{when} {rest}", lambda: MADRID, FRIDAY)
    assert (f"{datetime.fromtimestamp(at / 1000, MADRID):%Y-%m-%d %H:%M}", left) == (f"2027-{meant}", rest)


@pytest.mark.parametrize(
    "text", ["20 x", "may x", "25:00 x", "feb 30 x", "tomorrow at 5 x", "tomorrow 13pm x", "sunday 2:30 x", "9999w x"]
)
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(Invalid):
        split_time(text, lambda: MADRID, FRIDAY)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("17:00 UTC x", "your zone, Europe/Madrid"),
        ("tomorrow 5pm EST x", "your zone"),
        ("9am Europe/London x", "your zone"),
        ("5pm every Monday x", "posted once"),
        ("8:30 tonight x", "8:30pm"),
        ("tomorrow evening x", "8:30pm"),
    ],
)
def test_words_that_would_change_a_time_are_not_taken_for_the_text(text, why):
    with pytest.raises(Invalid, match=why):
        split_time(text, lambda: MADRID, FRIDAY)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2027-04-01", "04-01 00:00"),
        ("20270401", "04-01 00:00"),
        ("20270401T0900", "04-01 09:00"),
        ("20270401T090000Z", "04-01 11:00"),
        ("2027-W13-4 18", "04-01 18:00"),
        ("+120", "03-26 14:32"),
        ("tomorrow", "03-27 09:00"),
        ("17:00", "03-26 17:00"),
    ],
)
def test_the_at_option_also_reads_all_of_iso_8601(text, meant):
    assert f"{datetime.fromtimestamp(parse_option(text, lambda: MADRID, FRIDAY) / 1000, MADRID):%m-%d %H:%M}" == meant


async def test_a_reminder_is_in_its_persons_zone_and_is_posted_once_however_late(team):
    team.ledger.frozen_at = FRIDAY
    answer = await team.says(ANA, "remind me tomorrow 9am $(stand-up)  now")
    assert "tomorrow at 09:00 JST (in 10h 30m)" in answer
    assert "already passed" in await team.says(ANA, "remind today 9am x")
    assert "what to remind" in await team.says(ANA, "remind 20m")
    await team.go_to_next_slot(late=2 * DAY)
    (notice,) = await team.ledger.notices()
    assert (notice.address, notice.payload.text, notice.payload.mentions) == (CHAT, "$(stand-up)  now", ["ana"])
    assert notice.payload.remark == "It was due on Sat 27 Mar at 09:00 JST."
    assert (await team.cron_jobs(), await team.tasks()) == ([], [])


async def test_reminders_are_capped_paged_and_their_persons_own(team, monkeypatch):
    monkeypatch.setattr(reminders, "MAX_WAITING", 6)
    answers = [await team.says(ANA, f"remind {minutes}m tea") for minutes in range(1, 8)]
    assert ["the limit" in answer for answer in answers] == [False] * 6 + [True]
    card = await team.send(ANA, (await team.send(ANA, "cron")).buttons[0].command, pressed=True)
    (last,) = card.entries
    assert (last.title, card.footer) == ("6. 🔔 tea", "6–6 of 6")
    assert "Only the requester" in await team.says(BEN, last.buttons[0].command, pressed=True)
    assert len((await team.send(ANA, last.buttons[0].command, pressed=True)).entries) == 5
    await team.configure(people=PEOPLE.replace('"ana", ', "").replace("people.ana", "#"))
    await team.go_to_next_slot(late=HOUR)
    assert (await team.cron_jobs(), await team.ledger.notices()) == ([], [])


async def test_a_chat_sees_its_own_schedules_and_each_person_the_buttons_that_work(team):
    await team.configure(NIGHTLY)
    for who, labels in ((ANA, ["Run"]), (CY, ["Pause"]), (ME, ["Pause"])):
        card = await team.send(who, "cron")
        assert ([button.label for button in card.entries[0].buttons], "secret" in str(card)) == (labels, False)
    assert "no schedules" in await team.says(ME, "cron", OPEN_CHAT)
    assert "no schedule nightly here" in await team.says(ME, "cron pause nightly", OPEN_CHAT)
    assert "Only the requester" in await team.says(ANA, "cron pause nightly")
    assert "Only reminders" in await team.says(ME, "cron rm nightly")
    assert "Paused nightly" in await team.says(CY, "cron pause Nightly")
    assert "at 02:30 JST" in await team.says(CY, "cron resume nightly", CY)
    await team.send(ANA, "cron run nightly")
    assert await team.history(job="nightly") == [("pause", "cy", CHAT), ("resume", "cy", CY), ("start", "ana", CHAT)]


async def test_a_schedule_follows_the_settings_and_keeps_its_slot_and_its_pause(team):
    hourly = NIGHTLY.replace("30 2 * * *", "every 1h")
    await team.configure(hourly)
    before = await team.cron_jobs()
    team.ledger.skip(HOUR // 2)
    await team.configure(hourly + 'description = "New"')
    assert await team.cron_jobs() == before
    await team.send(ME, "cron pause nightly")
    await team.configure(NIGHTLY)
    (job,) = await team.cron_jobs()
    assert (job.job_id, job.enabled, str(job.schedule)) == (before[0].job_id, False, "30 2 * * * (Asia/Tokyo)")
    await team.configure()
    assert await team.cron_jobs() == []
