"""Report work to Taskbell with the standard library alone.

with taskbell_client.task("Train model") as t:
    t.progress("epoch 3", percent=30)
"""

from taskbell_client.flows import Flow
from taskbell_client.loops import track
from taskbell_client.outcomes import Cancelled, Unavailable
from taskbell_client.tasks import Task, current

task = Task
flow = Flow

__all__ = ["Cancelled", "Flow", "Task", "Unavailable", "current", "flow", "task", "track"]
