import gc
import os

import pytest

import adapters.registry  # noqa: F401  The ledger parses addresses with its grammars.

pytest_plugins = [
    "tests.support.ledgers",
    "tests.support.home",
    "tests.support.work",
    "tests.support.chat",
    "tests.support.agents",
    "tests.support.team",
]

# Starting real processes is most of the suite's time. With no path and no TASKBELL_TEST_ALL, only these of e2e/ run.
QUICK_E2E = {"test_api", "test_cli", "test_install", "test_run", "test_spool", "test_tapping"}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run only the slow tests, as .ci/slow does")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs what .ci/slow sets up, and is deselected without --slow")


def is_quick_run(config):
    return not (config.getoption("file_or_dir") or os.environ.get("TASKBELL_TEST_ALL"))


def pytest_xdist_auto_num_workers(config):
    """More than there are cores, since tests wait for rate limits and timeouts. The quick ones wait the most."""
    return 10 if is_quick_run(config) else 6


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.getoption("--slow") or item.get_closest_marker("slow"):
            return config.getoption("--slow") and item.get_closest_marker("slow")
        is_long = item.path.parent.name == "e2e" and item.path.stem not in QUICK_E2E
        return not (is_long and is_quick_run(config))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
    gc.freeze()  # Or else each full collection walks the SDKs and every test.


@pytest.fixture(autouse=True)
def nothing_from_the_developers_environment(monkeypatch):
    for name in list(os.environ):
        is_ours = name.startswith("TASKBELL_") and not name.startswith("TASKBELL_TEST_")
        if (
            is_ours
            or name == "COLUMNS"
            or name.lower().endswith("_proxy")
            or name.endswith(("_BOT_TOKEN", "_APP_TOKEN"))
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PTB_TIMEDELTA", "1")  # Else every 429 brings a deprecation warning.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TASKBELL_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here. {report.longrepr[2]}"
    return report
