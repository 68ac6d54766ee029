"""One entry that cannot be understood holds up nothing else."""

import json
import os

import pytest

from taskbell_client.run import Endpoint, Run, now
from taskbell_client.spool import Spool

GOOD = Run({"task": "x"}).to_json()
BAD = {
    "empty": "",
    "not an object": "[]",
    "binary": "\0\1",
    "no fields": "{}",
    "unknown field": json.dumps(GOOD | {"colour": "red"}),
    "wrong type": json.dumps(GOOD | {"pid": "7"}),
    "bad service": json.dumps(GOOD | {"service": {"url": []}}),
    "result with no end": json.dumps(GOOD | {"result": {"status": "failed"}}),
}


def plant(spool, text):
    folder = spool / "0-bad"
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(text)
    (folder / "end.json").write_text("{}")
    return folder


def leave_a_result(spool, **details):
    run = Run({"task": "good"}, ended_at=now(), result={"status": "succeeded"})
    vars(run).update(details)
    Spool(spool).reserve(run).release()


@pytest.mark.parametrize("kind", [*BAD, "folder", "fifo", "no end.json"])
def test_it_is_set_aside_and_named(tmp_path, caplog, kind):
    folder = plant(tmp_path, BAD.get(kind, json.dumps(GOOD)))
    if kind not in BAD:
        (folder / ("end.json" if kind == "no end.json" else "run.json")).unlink()
    if make := {"folder": os.mkdir, "fifo": os.mkfifo}.get(kind):
        make(folder / "run.json")
    leave_a_result(tmp_path)
    spool = Spool(tmp_path)
    assert [run.request for run in spool.runs()] == [{"task": "good"}]
    assert [entry.run.request for entry in spool.unattended()] == [{"task": "good"}]
    (sentence,) = spool.set_aside()
    assert (str(folder) in sentence, sentence in caplog.text, (folder / "run.json.bad").exists()) == (True,) * 3


def test_an_entry_of_a_later_version_is_left_alone_while_its_process_lives(tmp_path):
    entry = Spool(tmp_path).reserve(Run({}))
    (entry.folder / "run.json").write_text(BAD["unknown field"])
    assert (list(Spool(tmp_path).unattended()), Spool(tmp_path).set_aside()) == ([], [])
    entry.release()


async def test_an_entry_whose_service_is_nonsense_keeps_no_other_back(home):
    leave_a_result(home.state / "spool", service=Endpoint("nonsense", "token"), began_at=1)
    leave_a_result(home.state / "spool")
    flushed = await home.cli("flush")
    assert (flushed.code, flushed.out, "spool/1-" in flushed.err) == (1, "Sent 1 result.\n", True)


async def test_the_commands_go_on_and_name_it(home):
    folder = plant(home.state / "spool", "")
    for command in (["run", "--", "true"], ["tasks", "maintenance", "--apply"], ["flush"], ["doctor"]):
        result = await home.cli(*command)
        assert (str(folder) in result.out + result.err, "Traceback" in result.err) == (True, False), command
        assert result.code == 0 or command == ["doctor"]
        (folder / "run.json.bad").rename(folder / "run.json")
        leave_a_result(home.state / "spool")
    assert [task["status"] for task in await home.tasks()] == ["succeeded"] * 3


async def test_doctor_names_an_entry_that_was_set_aside_earlier(home):
    folder = plant(home.state / "spool", "")
    assert not Spool(home.state / "spool").has_unattended()
    assert str(folder) in (await home.cli("doctor")).out
