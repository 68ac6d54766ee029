"""The order in which messages leave the spool."""

import threading

from taskbell_client import flushing
from taskbell_client.run import Run
from taskbell_client.spool import Spool
from taskbell_client.transport import Unreachable

START = 1_800_000_000_000


def leave(spool, kind, name, began, ended):
    run = Run({kind: name}, ended_at=START + ended, result={"status": "succeeded"})
    run.began_at = START + began
    return spool.reserve(run)


def names(entries):
    return [next(iter(entry.run.request.values())) for entry in entries]


def test_a_result_follows_what_was_sent_before_it_and_nothing_else(tmp_path):
    spool = Spool(tmp_path / "spool")
    for entry in (("task", "train", 0, 5), ("message", "epoch 1", 1, 1), ("message", "all done", 6, 6)):
        leave(spool, *entry).release()
    assert names(spool.in_sending_order()) == ["epoch 1", "train", "all done"]


def test_a_message_does_not_overtake_one_that_is_being_sent(tmp_path):
    spool = Spool(tmp_path / "spool")
    first, second, own, later = (leave(spool, "message", str(at), at, at) for at in range(4))
    second.release()
    later.release()
    threading.Timer(0.05, first.release).start()
    assert names(spool.messages_before(own.run)) == ["0", "1"]
    own.release()


def test_a_file_that_cannot_get_through_holds_back_later_messages_but_no_result(tmp_path, monkeypatch):
    spool, tried = Spool(tmp_path / "spool"), []
    for kind, name, at in (("message", "plot", 1), ("message", "line", 2), ("task", "train", 3)):
        entry = leave(spool, kind, name, at, at)
        entry.run.files = {"big.png": "big.png"} if name == "plot" else {}
        entry.save()
        entry.release()

    def deliver(run, *_):
        tried.extend(run.request.values())
        if run.files:
            raise Unreachable("The upload stalled.")
        return []

    monkeypatch.setattr(flushing, "deliver", deliver)
    assert (flushing.flush(spool, None).waiting, tried) == (2, ["plot", "train"])
