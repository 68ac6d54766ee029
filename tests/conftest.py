import os

import pytest

pytest_plugins = ["tests.support.ledgers", "tests.support.home", "tests.support.work", "tests.support.agents"]


@pytest.fixture(autouse=True)
def nothing_from_the_developers_environment(monkeypatch):
    for name in list(os.environ):
        is_ours = name.startswith("TASKBELL_") and not name.startswith("TASKBELL_TEST_")
        if is_ours or name.lower().endswith("_proxy") or name.endswith(("_BOT_TOKEN", "_APP_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PTB_TIMEDELTA", "1")  # Else every 429 brings a deprecation warning.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TASKBELL_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here. {report.longrepr[2]}"
    return report
