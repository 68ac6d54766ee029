"""Changes to people keep the settings valid, however the file was written."""

import tomllib

import pytest

from bot.errors import CommandError
from bot.settings import editing
from ledger.addresses import Address

ME, ANA = Address.parse("telegram:111"), Address.parse("telegram:222")
REST = '# The deploy job.\n[jobs.deploy]\ncommand = "true" # For now.\n'
STYLES = [
    '[people.me]\nids = ["telegram:111"]\n',
    '[people]\nme = { ids = ["telegram:111"] }\n',
    '[people]\nme.ids = ["telegram:111"]\n',
    'people.me.ids = ["telegram:111"]\n',
    'people = { me = { ids = ["telegram:111"] } }\n',
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "taskbell.toml"


@pytest.mark.parametrize("people", STYLES)
def test_a_second_person_arrives_and_takes_over(file, people):
    file.write_text(f"# Mine.\n{people}\n{REST}allow = ['me']\n")
    editing.set_person(file, "ana b", [ANA, ANA], operator=True)
    ana = {"ids": ["telegram:222"], "operator": True}
    values = tomllib.loads(file.read_text())
    assert (values["owner"], values["people"]) == ("me", {"me": {"ids": ["telegram:111"]}, "ana b": ana})

    editing.set_person(file, "ana b", [], owner=True)
    assert editing.remove_person(file, "me") == ["jobs.deploy.allow"]
    jobs = {"deploy": {"command": "true", "allow": []}}
    assert tomllib.loads(file.read_text()) == {"owner": "ana b", "people": {"ana b": ana}, "jobs": jobs}
    assert all(comment in file.read_text() for comment in ("# Mine.", "# The deploy job.", "# For now."))


def test_a_person_in_a_table_further_down_can_be_removed(file):
    file.write_text(f'owner = "me"\n{STYLES[0]}{REST}[people.ana]\nids = ["telegram:222"]\n# The end.\n')
    editing.remove_person(file, "ana")
    assert file.read_text() == f'owner = "me"\n{STYLES[0]}{REST}# The end.\n'


def test_a_change_that_is_refused_leaves_the_file_alone(file):
    file.write_text(STYLES[0])
    with pytest.raises(CommandError, match="is me's id, so nothing was changed"):
        editing.set_person(file, "ana", [ME])
    with pytest.raises(CommandError, match="with no id"):
        editing.remove_ids(file, "me", [ME])
    with pytest.raises(CommandError, match="has no id"):
        editing.remove_ids(file, "me", [ANA])
    assert file.read_text() == STYLES[0]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_stay_above_their_tables_and_line_ends_stay_as_they_are(file, line_end):
    parts = ["# About me.\n[people.me] # Mine.\n", "# About the port,\n# at length.\n[http]\n"]
    script = "[jobs.check]\ncommand = '''\n# Is it there?\n[ -f x ]\n'''\n"
    file.write_text(f'{parts[0]}ids = ["telegram:111"]\n{parts[1]}port = 0\n{script}', newline=line_end)
    editing.set_person(file, "ana", [ANA])
    editing.set_person(file, "me", [], operator=True)
    assert [part for part in (*parts, script) if part not in file.read_text()] == []
    assert file.read_bytes() == file.read_text().replace("\n", line_end).encode()


def test_a_new_table_goes_after_its_kind_and_before_the_next_tables_comments(file):
    file.write_text(f'owner = "me"\n\n{STYLES[0]}\n{REST}')
    editing.set_person(file, "ana", [ANA])
    assert file.read_text() == f'owner = "me"\n\n{STYLES[0]}\n[people.ana]\nids = ["telegram:222"]\n\n{REST}'


def test_lines_of_a_string_that_look_like_headers_and_comments_are_left_alone(file):
    script = "[jobs.write]\ncommand = '''\n# A table.\n[people.ana]\n# The end.'''\n"
    file.write_text(f'owner = "me"\n{script}[people.ana]\nids = ["telegram:222"]\n{STYLES[0]}')
    editing.remove_person(file, "ana")
    assert file.read_text() == f'owner = "me"\n{script}{STYLES[0]}'


def test_a_person_leaves_the_allow_of_a_job_whose_parameters_come_first(file):
    job = "[jobs.a.params.env]\nchoices = ['x']\n[jobs.a]\ncommand = 'true'\nallow = ['ana', 'me']\n"
    file.write_text(f'owner = "me"\n{STYLES[0]}[people.ana]\n{job}')
    assert editing.remove_person(file, "ana") == ["jobs.a.allow"]
    assert tomllib.loads(file.read_text())["jobs"]["a"]["allow"] == ["me"]


@pytest.mark.parametrize(
    "before",
    ["", "# Only a comment", "[slack]", "slack = {}", "[slack.work]", "[slack.work]\nbot_token = 'old'\n[http]\n"],
)
def test_an_account_is_added_or_changed(file, before):
    file.write_text(before)
    editing.set_account(file, "slack", "work", {"bot_token": "new"})
    assert tomllib.loads(file.read_text())["slack"] == {"work": {"bot_token": "new"}}
