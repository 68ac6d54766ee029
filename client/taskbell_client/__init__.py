"""Report work to Taskbell with the standard library alone.

with taskbell_client.task("Train model") as t:
    t.progress("epoch 3", percent=30)
"""

# The library is imported at its first use, since the command line shares this package and must start quickly.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from taskbell_client.library import Cancelled, Flow, Task, Unavailable, ask, current, flow, send, task, track

__all__ = ["Cancelled", "Flow", "Task", "Unavailable", "ask", "current", "flow", "send", "task", "track"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from taskbell_client import library

    return getattr(library, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
