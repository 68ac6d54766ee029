"""The lines that explain a failure are picked from the whole output."""

import json
import tracemalloc
from itertools import chain, repeat
from pathlib import Path

import pytest

from taskbell_client.runner.explain import WIDTH, explain
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import width

RECORDINGS = Path(__file__).with_name("recordings")
CAUSES = {
    "ansible": ["TASK [Migrate the database]", "relation orders is locked by another session"],
    "bash": ["RELEASE: unbound variable"],
    "cargo": ["mismatched types", "no method named `pusj`", "src/main.rs:1:"],
    "cmake": ["CMakeLists.txt:3", 'Could not find a package configuration file provided by "Frobnicate"'],
    "gxx": ["no match for ‘operator-’", "a.cc:3"],
    "java": ["Could not start the shop", 'NumberFormatException: For input string: "eighty"'],
    "jest": ["● total", '-   "a": 7', '+   "a": 6'],
    "linker": ["undefined reference to `checkout'"],
    "lua": ["attempt to index a nil value"],
    "make": ["main.c:1:25: error: ‘totl’ undeclared"],
    "maven": ["in offline mode", "maven-resources-plugin"],
    "node-test": ["total", "6 !== 7"],
    "npm": ["Cannot find module 'left-padder'"],
    "perl": ["no courier serves Atlantis"],
    "pip": ["pg_config executable not found"],
    "prove": ["Failed test 'total'"],
    "pydantic": ['"<string>", line 8', "port\n  Input should be a valid integer"],
    "pytest": ["test_total", "assert 4 == 7", "KeyError: 'apples'", "2 failed, 20 passed"],
    "python": ["JSONDecodeError: Expecting property name", 'load.py", line 5', "shard 15 is unreadable"],
    "rsync": ['invoices" failed: No such file or directory'],
    "ruby": ["undefined method `amount'"],
    "rust-panic": ["index out of bounds: the len is 2 but the index is 5"],
    "sqlite": ["UNIQUE constraint failed: t.id"],
    "structlog": ["card declined for order 1234"],
    "tar": ["invoices: Cannot stat"],
    "task-group": ["ValueError: order 2 has no address"],
    "terraform": ["on main.tf line 1", 'name "regoin" has not been declared'],
    "unittest": ["FAIL: test_a", "Lists differ: [1, 2, 3] != [1, 2, 4]"],
    "unzip": ["bad CRC"],
    "yaml": ['"<string>", line 1', "mapping values are not allowed here", "line 2, column 3"],
}
ROUTINE = "".join(f"INFO sent error_{n}.html, errors=0, 0 failed\nWARNING cannot cache {n}\n" for n in range(2500))


def recorded(tool, way="pipe"):
    return Scrubber()((RECORDINGS / f"{tool}-fails.{way}.out").read_bytes().decode())


def missing(tool, text):
    assert width(text) <= WIDTH
    return [cause for cause in CAUSES[tool] if cause not in text]


def test_every_recorded_failure_has_a_cause():
    assert {path.name.partition("-fails")[0] for path in RECORDINGS.glob("*-fails.*")} == set(CAUSES)


@pytest.mark.parametrize("way", ["pipe", "terminal"])
@pytest.mark.parametrize("tool", CAUSES)
def test_the_cause_is_kept(tool, way):
    text = explain([recorded(tool, way)])
    assert missing(tool, text) == []
    assert text.count("\tat ") + text.count("    at ") <= 3


@pytest.mark.parametrize("tool", ["ansible", "java", "linker", "make", "npm", "python", "structlog", "tar"])
def test_the_cause_is_found_in_the_middle_of_a_long_log(tool):
    assert missing(tool, explain([ROUTINE, recorded(tool), ROUTINE])) == []


@pytest.mark.parametrize("tool", ["bash", "jest", "lua", "prove", "pydantic", "task-group", "terraform", "yaml"])
def test_the_cause_is_found_before_a_clean_up(tool):
    assert missing(tool, explain([recorded(tool), "removing a file\n" * 30])) == []


@pytest.mark.parametrize("size", [7, 4096, 100_000])
def test_where_the_blocks_are_cut_does_not_matter(size):
    log = ROUTINE[: ROUTINE.index("\n", 130_500) + 1] + recorded("java") + ROUTINE
    assert explain(log[at : at + size] for at in range(0, len(log), size)) == explain([log])


@pytest.mark.parametrize(
    "line",
    [
        '{"level":50,"msg":"the store is gone"}',
        "E0101 12:00:00.1 12 main.go:3] the lease is gone",
        "E: Broken packages",
        "./deploy.sh: line 3: kubctl: command not found",
        "panic: index out of range [5] with length 2",
        "cart.ts(3,1): error TS2322: Type 'string' is not assignable",
        'Traceback (most recent call last):\n  File "a.py", line 1\n    order()\nshop.NoOrder: 7',
    ],
)
def test_other_ways_to_mark_an_error(line):
    assert line.rpartition("\n")[2] in explain(["fine\n" * 30, line, "\nclosing" * 30])


def test_each_gap_is_marked_and_blank_lines_are_no_gap():
    lines = [f"line {n}" for n in range(40)]
    lines[20] = "fatal: the remote hung up"
    assert explain(["\n\n".join(lines)]).split("\n") == ["…", *lines[19:21], "…", *lines[-3:]]


def test_without_an_error_the_last_lines_are_shown():
    assert explain(f"{n}\n" for n in range(100)).split("\n") == ["…", *map(str, range(90, 100))]


def test_errors_that_the_work_survived_do_not_hide_its_last_words():
    survived = "".join(f"ERROR: could not fetch {'abcdefg'[n % 7] * 300} {n}\nfetched\n" for n in range(500))
    assert explain([survived, ROUTINE, "The quota is used up\nBye\n"]).endswith("The quota is used up\nBye")


def test_one_error_is_found_among_thousands_of_another():
    routine = "".join(f"ERROR: request {n} was slow\n" for n in range(20_000))
    assert "no room for table orders" in explain([routine, "ERROR: no room for table orders\n", routine])


@pytest.mark.parametrize("padding", [500, 300_000])
@pytest.mark.parametrize(
    "line",
    [
        json.dumps({"level": "error", "request": "PAD", "msg": "the ledger is locked", "trace": "PAD"}),
        json.dumps({"cmd": "PAD", "failed": True, "stderr": "the ledger is locked", "stdout": "PAD"}),
        'level=error request=PAD err="the ledger is locked" trace=PAD',
        "PAD error: the ledger is locked PAD",
    ],
)
def test_the_cause_is_kept_from_deep_in_a_long_line(line, padding):
    assert "the ledger is locked" in explain([line.replace("PAD", "x" * padding), "\n", "closing\n" * 30])


@pytest.mark.parametrize("text", ["", "\n \n", "😀" * 900, "Error: 😀\n" * 900, "\tat a\n" * 50, "error" * 50_000])
def test_any_output_fits_and_shows_something(text):
    shown = explain([text])
    assert width(shown) <= WIDTH
    assert bool(shown.strip("…\n")) == bool(text.strip())


@pytest.mark.parametrize("block", ["x" * 65536, "Error: it cannot be done\n" * 2600], ids=["one line", "all errors"])
def test_memory_does_not_grow_with_the_log(block):
    tracemalloc.start()
    try:
        text = explain(chain(repeat(block, 100), ["\nfatal: the end\n"]))
        assert tracemalloc.get_traced_memory()[1] < 3 * 1024**2
    finally:
        tracemalloc.stop()
    assert text.endswith("fatal: the end")
