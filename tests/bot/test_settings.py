import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pytest

from bot.errors import SettingsError
from bot.settings import editing, loading
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Address
from ledger.timing import Timing
from taskbell_client.durations import parse_duration

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "config" / "taskbell.toml"


def read(path):
    return loading.parse(loading.read_text(path), path)


def load(tmp_path, data):
    (tmp_path / "taskbell.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read(tmp_path / "taskbell.toml")


def test_the_example_is_valid_with_and_without_its_commented_keys(tmp_path):
    assert read(EXAMPLE).known_people().owner == "me"
    everything = re.sub(r"(?m)^# (?=\w+ = |\[[\w.]+\]$)", "", EXAMPLE.read_text())
    assert load(tmp_path, everything).slack["work"].command == "/tasks"


def test_every_duration_is_in_the_manual():
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert [field.name for field in fields(Timing) if f"`{field.name}`" not in manual] == []


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    windows = b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n")
    assert load(tmp_path, windows) == read(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ownr = 'me'", "There is no setting 'ownr'. Did you mean owner?"),
        ("[hearbeat]", "There is no setting 'hearbeat'. Did you mean heartbeat?"),
        (
            "[telegram.default]\ntokn = 'top-secret'",
            "telegram.default: There is no setting 'tokn'. Did you mean token?",
        ),
        ("[timing]\nlost-after = 1", "timing: There is no setting 'lost-after'. Did you mean lost_after?"),
        ("[telegram]\ntoken = 'top-secret'", "such as [telegram.default]"),
        ("[telegram.default]\ntoken = 'top-secret here'", "telegram.default.token: A token has no spaces"),
        ("[http]\nport = 70000", "http.port: Input should be less than or equal to 65535"),
        ("[heartbeat]\nevery = 'soon'", "heartbeat.every: 'soon' is not a duration"),
        ("[heartbeat]\nactive_hours = '8-22'", "heartbeat.active_hours: '8-22' is not a span of hours"),
        ("[heartbeat]\ntz = 'Madrid'", "heartbeat.tz: 'Madrid' is not a time zone"),
        ("[people.me]\nids = 'telegram:1'", "people.me.ids: It must be a list"),
        ("[people.me]\nids = ['telegram:-5']", "is not a person's id"),
        ("[people.a]\n[people.b]", "With several people, name the owner"),
        ("owner = 'ann'\n[people.ana]", "The owner 'ann' is not under [people]. Did you mean ana?"),
        ("owner = 'a'\npeople.a.ids = ['telegram:1']\npeople.b.ids = ['telegram:1@work']", "listed for both a and b"),
        ("open_chats = ['telegram:1']", "is not a group or channel"),
        ("database = 'mysql://root:top-secret@db'", "database: It must be a postgresql:// URL"),
        ("owner = “me”", "line 1, column 9). That line has curly quotes"),
        ("owner = 'me'".encode("utf-16"), "Save it again as UTF-8"),
        ("#" * (1024**2 + 1), "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_and_no_secret_is_echoed(tmp_path, text, message):
    with pytest.raises(SettingsError) as error:
        load(tmp_path, text)
    assert message in str(error.value)
    assert "top-secret" not in str(error.value)


def test_the_environment_alone_enables_the_default_accounts(tmp_path, monkeypatch):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", "1:a\r\n")
    monkeypatch.setenv("DISCORD_BOT_TOKEN", "")
    settings = read(tmp_path / "none.toml")
    assert (settings.telegram["default"].token, settings.discord) == ("1:a", {})


def test_configured_and_evident_secrets_are_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_API_KEY", "from-the-environment")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "parallel")
    load(tmp_path, "secrets = ['listed']\n[discord.work]\ntoken = 'a-bot'")
    scrub = SettingsProvider(StateFolder(tmp_path)).rules.scrub
    assert scrub("listed a-bot from-the-environment parallel") == "[secret] [secret] [secret] parallel"


def test_a_half_saved_or_broken_file_changes_nothing(tmp_path):
    load(tmp_path, "[people.me]")
    provider = SettingsProvider(StateFolder(tmp_path))
    for text, looks, owner in (("", 1, "me"), ("[people.", 3, "me"), ("[people.ana]", 2, "ana")):
        provider.folder.settings.write_text(text)
        for _ in range(looks):
            with suppress(SettingsError):
                provider.reload_if_changed()
        assert provider.rules.people.owner == owner


@pytest.mark.parametrize(
    "before", ["", "# mine\r\n[http]\r\nport = 1  # kept\r\n", "[people]\n", "[people.me]\nids = ['slack:user:U1']"]
)
def test_adding_an_id_keeps_the_rest_of_the_file(tmp_path, before):
    load(tmp_path, before)
    path = tmp_path / "taskbell.toml"
    editing.add_id(path, "me", Address.parse("telegram:111"))
    assert Address.parse("telegram:111") in read(path).people["me"].ids
    assert all(line.rstrip("]") in path.read_text() for line in before.splitlines())
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("written", "milliseconds"),
    [("90s", 90_000), ("1h30m", 5_400_000), (" 2 Days", 172_800_000), (0, 0), ("1.5", 1500), ("250ms", 250)],
)
def test_durations(written, milliseconds):
    assert parse_duration(written) == milliseconds


@pytest.mark.parametrize("written", ["", "-1s", "1h30", "5 fortnights", "1,5h", "nan", True, "99999w"])
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ValueError, match=r"not a duration|ten years"):
        parse_duration(written)
