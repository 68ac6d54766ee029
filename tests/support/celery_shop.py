"""A user's Celery app. The tests copy it into a home folder, and steer its tasks through files there."""

import os
import sys
import time
from pathlib import Path

from celery import Celery, group
from celery.backends.base import DisabledBackend

import taskbell_client
from taskbell_client.celery import report_tasks

app = Celery("shop", broker=os.environ["REDIS"], backend=os.environ["REDIS"])
app.conf.worker_pool_start_method = os.environ.get("START_METHOD", "fork")
report_tasks(app, only="shop.*", patience=float(os.environ["PATIENCE"]))


def wait_for(name, meanwhile=lambda: None):
    Path(f"{name}.pid").write_text(str(os.getpid()))
    while not Path(name).exists():
        meanwhile()
        time.sleep(0.02)


@app.task(bind=True)
def export(self, password):
    self.update_state(state="PROGRESS", meta={"current": 3, "total": 4, "password": password})
    wait_for("export")
    return {"rows": 4}


@app.task(bind=True, max_retries=1)
def flaky(self, countdown):
    raise self.retry(exc=OSError("the printer is on fire"), countdown=countdown)


@app.task
def polite():
    wait_for("polite", lambda: taskbell_client.current().progress("asking"))


@app.task
def stubborn():
    Path("stubborn.pid").write_text(str(os.getpid()))
    while not taskbell_client.current().cancelled:
        time.sleep(0.02)
    return f"finished {taskbell_client.current().run_id} anyway"


@app.task
def deaf(name):
    wait_for(name)


@app.task(acks_late=True, reject_on_worker_lost=True)
def durable():
    wait_for("durable")
    return "made it"


@app.task
def touch(name):
    Path(name).touch()
    return f"touched {name}"


@app.task(bind=True)
def replaced(self):
    return self.replace(touch.s("replacement"))


@app.task(bind=True)
def fanned_out(self):
    return self.replace(group(unreported.s(), unreported.s()))


@app.task(name="other.broken")
def broken():
    raise OSError("out of paper")


@app.task(bind=True)
def replaced_by(self, kind):
    steps = {
        "chain": broken.si() | unreported.si() | touch.si("never"),
        "group": group(broken.si(), unreported.si()),
        "nested": group(broken.si() | unreported.si(), unreported.si()) | touch.si("never"),
        "killed": killed.si() | touch.si("never"),
        "sound": unreported.si() | touch.si("sound"),
    }
    return self.replace(steps[kind])


@app.task(name="other.killed")
def killed():
    os._exit(9)


@app.task(bind=True)
def quietly_retried(self):
    return "second" if self.request.retries else self.retry(countdown=0, throw=False) and "first"


@app.task
def leak():
    return "x" * 990 + os.environ["SHOP_TOKEN"]


@app.task
def leaves():
    sys.exit(3)


class DownBackend(DisabledBackend):
    def store_result(self, *args, **kwargs):
        raise ConnectionError("the backend is down")


@app.task(backend=DownBackend(app))
def unstorable():
    raise OSError("the printer is on fire")


@app.task(name="other.unreported")
def unreported():
    return touch.apply(["eagerly"]).result
