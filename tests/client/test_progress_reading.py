"""The percentage that is read from output is true, or there is none."""

import re
from itertools import groupby
from pathlib import Path

import pytest

from taskbell_client.runner.progress import ProgressReader

RECORDINGS = Path(__file__).with_name("recordings")
WAYS = ["pipe", "terminal"]
UP = "\x1b[A"


def reports(*pieces, seconds=1):
    """A report after each piece of output, from as much of its end as the runner keeps."""
    reader, tail, found = ProgressReader(), "", []
    for count, piece in enumerate(pieces):
        tail = (tail + piece)[-32 * 1024 :]
        found.append(reader.read(tail, count * seconds))
    return found


def percentages(found):
    return [percent for percent, _ in groupby(report.get("percent") for report in found)]


def replayed(name, way):
    text = (RECORDINGS / f"{name}.{way}.out").read_bytes().decode()
    # A redraw of several rows is one write, so it is never sampled half done.
    cut = r"(?=\r\x1b\[2K)" if name.startswith("rich") else r"(?<=[^\r\n])(?=\r(?!\n))|(?<=\n)"
    return reports("", *re.split(cut, text), seconds=10)


def bar(name, percent):
    return f"\r{name}: {percent:3}%|{'#' * (percent // 10):10}| {percent}/100 [00:01<00:01, 9.00it/s]"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["cmake", "curl-bar", "ninja", "pv", "rsync", "tqdm", "wget"])
def test_one_bar_rises_has_a_time_left_and_is_cleared_at_its_end(name, way):
    found = replayed(name, way)
    shown = [percent for percent in percentages(found) if percent is not None]
    assert shown == sorted(set(shown))
    assert (len(shown) >= 4, shown[0] <= 20, 80 <= shown[-1] < 100) == (True, True, True)
    assert any("secondsLeft" in report for report in found)
    assert found[-1] == {"fromOutput": True}


@pytest.mark.parametrize(
    ("name", "way", "expected"),
    [
        *(("pytest", way, [31, 54, 77]) for way in WAYS),
        *(("tqdm-nested", way, [0, 25, 50, 75]) for way in WAYS),
        ("rich-nested", "terminal", [0, 25, 50, 75]),
        ("pip", "terminal", [0, 8, 16, 25, 33, 41, 50, 58, 66, 75, 83, 91]),
        *((name, "pipe", []) for name in ("rich-nested", "pip")),
        *((name, way, []) for name in ("df", "curl", "zstd", "zstd-files") for way in WAYS),
    ],
)
def test_the_percentages_of_a_recording(name, way, expected):
    found = percentages(replayed(name, way))
    assert found == ([None, *expected, None] if expected else [None])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["tqdm-epochs", "git"])
def test_a_bar_that_starts_again_has_no_time_left(name, way):
    found = replayed(name, way)
    later = found[found.index({"fromOutput": True}) :]
    assert any("percent" in report for report in later)
    assert not any("secondsLeft" in report for report in later)


@pytest.mark.parametrize(
    ("printed", "percent"),
    [
        ("Accuracy: 9800/10000 (98%)\n", None),
        ("\rAccuracy: 9800/10000 (98%)", None),
        ("\rloss 0.31 val_acc 85%", None),
        ("\rspeedup=12%", None),
        ("Accuracy: 98%\r\r\n", None),
        ("TOTAL      120     6    95%\n", None),
        ("== Coverage is 95% ==\n", None),
        ("Warning: 93%\n", None),
        ("CPU [#####     ] 45%\n", None),
        ("4 packets transmitted, 3 received, 25% packet loss\n", None),
        ("Retrying, attempt 2/5\n", None),
        ("\r250% faster", None),
        ("[5/0] nothing\nepoch 0/0\n", None),
        ("\rbatch 12/500 top 85%", None),
        ("\rfile 2/5: 80%", None),
        ("\r1234/5678 kB (21%), 0/1 tablespace", 21),
        ("\rstep 100 dice 85%", None),
        ("Testing: 85.2%\n", None),
        ("Missing: 45%\n", None),
        ("Remaining: 45%\n", None),
        ("\r45% left", None),
        ("\r45% 3m left", 45),
        ("Done. 85% of rows matched\n", None),
        ("Completed 85% of the rows\n", 85),
        ("Best epoch: 45/100\n", None),
        ("[2/5] retrying\n", None),
        ("epoch 1/100 val_acc 85%\n", 1),
        ("Epoch 3/10\n", 20),
        ("Epoch 3/10\n\r 50/100 ━━━━━━━━━━ 2s 4ms/step - accuracy: 0.85", 25),
        ("\rEpoch 3/10:  50%|#####     | 5/10 [acc=85%]", 25),
        ("\racc 85%:  40%|####      | 4/10", 40),
        ("tests/test_a.py ....  [ 31%]\ntests/test_b.py ..", 31),
        ("tests/test_loss.py::test_rate PASSED [ 31%]\n", 31),
        ("[ 40%] Building a.o\na.c:1: warning: unused\n    1 | int a;\n", 40),
        ("[ 40%] Building a.o\n" + "testing\n" * 50, None),
        ("Progress: 45%\n", 45),
        ("45.5% done\n", 45),
        ("\rRendering pages 60%", 60),
        ("Copying 10%\b\b\b20%", 20),
        ("\r    Building [=====>    ] 30/60: serde", 50),
        ("\x1b7\x1b[24;0fProgress: [ 20%] [####......] \x1b8", 20),
        ("\rReading lists... 97%\rReading lists... Done\n", None),
        (bar("get", 100), None),
        (bar("get", 90) + "\ncompiling\n", None),
        (bar("get", 90) + "\r" + " " * 60 + "\r", None),
        (bar("get", 90) + "\r\x1b[K", None),
    ],
)
def test_one_sample(printed, percent):
    assert reports(printed)[0].get("percent") == percent


def test_the_time_left_counts_from_when_the_bar_began():
    found = reports(*["loading\n"] * 50, bar("train", 0), bar("train", 10), bar("train", 20), "", seconds=10)
    assert [report.get("secondsLeft") for report in found[-4:]] == [None, 90, 80, 70]


@pytest.mark.parametrize(("heading", "name"), [("", "Epoch 1"), ("Epoch 1\n", "train"), ("", "Epoch 1/5")])
def test_the_bar_of_a_first_epoch_has_no_time_left(heading, name):
    found = reports(heading, *(bar(name, percent) for percent in range(0, 100, 10)))
    assert found[-1].keys() == {"fromOutput", "percent"}


def test_a_restart_between_two_samples_is_noticed():
    found = reports(bar("train", 10), bar("train", 100) + "\n" + bar("train", 20), bar("train", 30), seconds=10)
    assert found[-1] == {"fromOutput": True, "percent": 30}


def test_a_long_bar_after_a_short_one_has_a_time_left():
    found = reports(bar("load", 50), bar("load", 100) + "\n", *(bar("train", percent) for percent in range(11)))
    assert found[-1] == {"fromOutput": True, "percent": 10, "secondsLeft": 90}


def test_the_outer_bar_is_remembered_when_the_inner_one_fills_the_sample():
    inner = [f"\n{bar('batch', percent)}{UP}" * 100 for percent in range(0, 100, 10)]
    assert percentages(reports(bar("all", 30) + inner[0], *inner[1:], bar("all", 40) + inner[0])) == [30, 40]


def test_the_outermost_of_three_bars_is_remembered():
    inner = f"\n{bar('middle', 50)}{UP}\n\n{bar('inner', 70)}{UP}{UP}"
    assert percentages(reports(bar("all", 30) + inner, inner * 500, inner)) == [30]


def test_a_bar_after_nested_ones_that_stopped_early_is_read():
    nested = f"{bar('all', 30)}\n{bar('batch', 50)}{UP}\n\r{' ' * 60}{UP}{bar('all', 30)}\n"
    assert percentages(reports(nested, bar("test", 10) + bar("test", 20))) == [30, 20]
    assert percentages(reports(nested, "Stopped early\n")) == [30, None]


def test_bars_side_by_side_give_none():
    frames = [f"{bar('a.bin', 2 * percent)}\n{bar('b.bin', percent)}{UP}" for percent in (10, 20, 30)]
    assert "percent" not in reports(*frames)[-1]


def test_the_epoch_is_remembered_while_its_bar_fills_the_sample():
    assert percentages(reports("Epoch 3/10\n" + bar("fit", 0), bar("fit", 50) * 1000)) == [20, 25]


def test_a_number_that_falls_is_a_measurement():
    assert percentages(reports(*(f"\rhumidity {percent}%" for percent in (45, 44, 46, 47)))) == [45, None]
