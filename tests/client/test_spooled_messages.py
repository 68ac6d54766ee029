"""The order in which messages leave the spool."""

import threading

from taskbell_client.run import Run
from taskbell_client.spool import Spool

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
    assert names(spool.in_order_to_tell()) == ["epoch 1", "train", "all done"]


def test_a_message_does_not_overtake_one_that_is_being_sent(tmp_path):
    spool = Spool(tmp_path / "spool")
    first, second, own, later = (leave(spool, "message", str(at), at, at) for at in range(4))
    second.release()
    later.release()
    threading.Timer(0.05, first.release).start()
    assert names(spool.messages_before(own.run)) == ["0", "1"]
    own.release()
