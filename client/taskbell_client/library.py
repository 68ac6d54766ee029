"""What `import taskbell_client` offers a program."""

from taskbell_client.flows import Flow
from taskbell_client.loops import track
from taskbell_client.outcomes import Cancelled, Unavailable
from taskbell_client.tasks import Task, current

task = Task
flow = Flow

__all__ = ["Cancelled", "Flow", "Task", "Unavailable", "current", "flow", "task", "track"]
