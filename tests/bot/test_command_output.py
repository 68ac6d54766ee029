import shlex

import pytest

from taskbell_client.runner.output import BoundedFile, CapturedOutput
from taskbell_client.runner.titles import default_title
from taskbell_client.scrubbing import Scrubber

SECRET = "correct-horse-battery"


@pytest.mark.parametrize(
    ("command", "title"),
    [
        ("make test -j4", "make test"),
        ("/usr/bin/python3 -u jobs/train.py --key hunter2", "python3 train.py"),
        ("python -m pytest -k x", "python -m pytest"),
        ("bash -c 'deploy hunter2'", "bash"),
        ("bash -e ./deploy.sh", "bash deploy.sh"),
        ("python -c pass", "python"),
        ("./deploy.sh prod", "deploy.sh"),
        ("env KEY=hunter2 cargo build --release", "cargo build"),
        ("npm run build", "npm run build"),
        ("curl https://example.com/?key=hunter2", "curl"),
        ("echo hunter2", "echo"),
        ("sleep 30", "sleep"),
    ],
)
def test_the_default_title(command, title):
    assert default_title(shlex.split(command)) == title


@pytest.mark.parametrize(
    ("printed", "text", "percent"),
    [
        (b"one\n\x1b[32mtwo\x1b[0m\n\n", "two", None),
        (" 10%|█ | 1/10\r 45%|████ | 4/10 ".encode(), "45%|████ | 4/10", 45),
        (b"tests/test_a.py ..... [ 62%]\r\n", "tests/test_a.py ..... [ 62%]", 62),
        (b"\rstep 3, 12.5% of the way", "step 3, 12.5% of the way", 12),
        (b"the disk is 93% full\n", "the disk is 93% full", None),
        (b"\r250% faster", "250% faster", None),
        (b"caf\xe9\n", "caf\ufffd", None),
    ],
)
def test_progress_is_the_latest_line(printed, text, percent):
    output = CapturedOutput(None, Scrubber())
    output.write(printed)
    assert (output.progress()["text"], output.progress().get("percent")) == (text, percent)


def test_a_secret_split_across_two_writes_is_never_shown(tmp_path):
    output = CapturedOutput(tmp_path, Scrubber([SECRET]))
    output.write(f"key {SECRET[:12]}".encode())
    assert (output.progress()["text"], output.progress()["output"]) == ("key", "key ")
    output.write(f"{SECRET[12:]}\n".encode())
    assert output.last_lines(1) == "key [secret]"
    assert output.finished_log().read_text() == "key [secret]\n"
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_a_megabyte_on_one_line_gives_a_short_progress_and_a_whole_log(tmp_path):
    output = CapturedOutput(tmp_path, Scrubber())
    output.write(b"x" * 1024**2 + b" end\n")
    assert len(output.progress()["text"]) <= 300
    assert len(output.last_lines(5)) <= 200
    assert output.finished_log().stat().st_size == 1024**2 + 5


@pytest.mark.parametrize("lines", [1, 2000, 2001, 3000, 12_345])
def test_past_its_limit_a_log_keeps_whole_lines_of_head_and_tail(tmp_path, lines):
    log, written = BoundedFile(tmp_path / "log", limit=20_000), [f"{number:09}\n" for number in range(lines)]
    for start in range(0, lines, 77):
        log.write("".join(written[start : start + 77]).encode())
    kept = b"".join(log.blocks()).decode()
    log.close()
    assert len(kept) <= 20_000 >= (tmp_path / "log").stat().st_size
    if lines <= 2000:
        assert kept == "".join(written)
    else:
        head, _, rest = kept.partition("\n[")
        left_out, _, tail = rest.partition(" bytes left out]\n")
        assert (head, tail) == ("".join(written[: len(head) // 10]), "".join(written[-(len(tail) // 10) :]))
        assert len(head) + int(left_out.replace(",", "")) + len(tail) == 10 * lines
