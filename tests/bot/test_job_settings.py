from pathlib import Path

import pytest

from bot.errors import SettingsError
from bot.settings import loading


def job_with(keys):
    return loading.parse(f"[jobs.a]\ncommand = 'true'\n{keys}", Path("taskbell.toml")).jobs["a"]


def test_a_job_names_its_node_and_its_alerts():
    job = job_with("on = 'gpu'\nalert_if_quiet = '5m'\nalert_on = 'ERROR|panic'")
    assert (job.on, job.alert_if_quiet, job.alert_on) == ("gpu", 300_000, "ERROR|panic")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("alert_on = '('", "alert_on: The pattern is not a regular expression"),
        ("alert_on = '(x{1000}){1000}'", "longer than the limit"),
        ("alert_if_quiet = 'soon'", "'soon' is not a duration"),
        ("on = ''", "jobs.a.on"),
    ],
)
def test_a_bad_value_is_named(keys, message):
    with pytest.raises(SettingsError, match=message):
        job_with(keys)
