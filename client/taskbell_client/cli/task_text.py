"""Tasks as a person reads them in a terminal. It works from their JSON, so it reads the same on every machine."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Mapping
from typing import Any

from taskbell_client.cli.tables import screen_width
from taskbell_client.durations import SECOND, spell_duration
from taskbell_client.file_names import LOG
from taskbell_client.scrubbing import printable
from taskbell_client.text import last_lines, one_line

TaskJson = Mapping[str, Any]

COLUMNS = ("Task", "Kind", "Status", "Delivery", "Run", "Child Session", "When", "Took", "Summary")
LEAST_USEFUL_FIRST = ("Child Session", "Run", "Kind", "Delivery", "Took", "When")

_LIVE = ("queued", "running")
NOTICES = {"done_only": "at the end", "state_changes": "at every change", "silent": "none"}
_DELIVERY = {
    "pending": "not sent yet",
    "session_queued": "waiting for the heartbeat",
    "failed": "could not be delivered",
    "parent_missing": "nobody left to tell",
}
_LABEL_WIDTH = 14


def title(task: TaskJson) -> str:
    return one_line(task.get("label") or task["task"].strip().partition("\n")[0], 80) or "Untitled task"


def summary(task: TaskJson) -> str:
    """The title, with the progress or else what the task ended with."""
    if task["status"] in _LIVE:
        word = task.get("progressSummary", "")
    elif "error" in task:
        cause, _, rest = task["error"].partition("\n")
        word = f"{cause} {last_lines(rest, 1)}"
    else:
        word = task.get("terminalSummary", "")
        word = last_lines(word, 1) if "pid" in task else word
    return one_line(": ".join(filter(None, (title(task), word.strip()))), 120)


def row(task: TaskJson, now: int) -> tuple[str, ...]:
    """The cells under `COLUMNS`."""
    plain = (task.get(name, "-") for name in ("runtime", "status", "deliveryStatus", "runId", "childSessionKey"))
    took = "-" if task["status"] == "queued" else _took(task, now) or "-"
    return (task["taskId"], *plain, _ago(now - task["createdAt"]), took, summary(task))


def page(task: TaskJson, heading: str, better: Mapping[str, str] | None = None) -> str:
    """Describe a task that comes with its timeline and files. `better` adds facts, or replaces them by their label."""
    is_live = task["status"] in _LIVE
    progress = " · ".join(filter(None, (task.get("percent") and f"{task['percent']}%", task.get("progressSummary"))))
    facts = {**_facts(task), **(better or {})}
    has_log = any(file["name"] == LOG for file in task["files"]) or (is_live and "pid" in task)
    blocks = [
        heading,
        section("Progress", progress if is_live else ""),
        section("Error", task.get("error", "")),
        section("Result", task.get("terminalSummary", "")),
        section("Work", "" if task["task"].strip() == title(task) else task["task"]),
        labelled(facts),
        "\n".join(["Timeline", *_timeline(task)]),
        f"Read its output with: taskbell tasks log {task['taskId']}" if has_log else "",
    ]
    return printable("\n\n".join(filter(None, blocks)))


def labelled(facts: Mapping[str, str | None]) -> str:
    """A line for each fact that has a text, after its label."""
    return "\n".join(_wrapped(f"{label:<{_LABEL_WIDTH - 1}} ", text) for label, text in facts.items() if text)


def headline(task: TaskJson, now: int) -> str:
    status = task["status"].replace("_", " ")
    took = _took(task, now)
    return f"{title(task)} · {status}" + (f" {'for' if status in _LIVE else 'after'} {took}" if took else "")


def _facts(task: TaskJson) -> dict[str, str | None]:
    origin = task.get("requesterOrigin", {})
    place = ":".join(origin[part] for part in ("channel", "to") if part in origin)
    is_agents = task["runtime"] in ("acp", "subagent")
    sent = [event["detail"] for event in task["timeline"] if event["kind"] == "delivered" and "detail" in event]
    delivered = (sent[-1] if sent else "delivered") if task["deliveryStatus"] == "delivered" else None
    return {
        "Task": task["taskId"],
        "Kind": task["runtime"] + (f", by the agent {task['agentId']}" if is_agents else ""),
        "Asked by": task.get("requestedBy"),
        "Reports to": place,
        "Notices": NOTICES.get(task["notifyPolicy"]),
        "Delivery": None if task["status"] in _LIVE else delivered or _DELIVERY.get(task["deliveryStatus"]),
        "Runs on": ", ".join(filter(None, (task.get("host"), f"pid {task['pid']}" if "pid" in task else ""))),
        "Session": task["requesterSessionKey"],
        "Child session": task.get("childSessionKey"),
        "Run id": task.get("runId"),
        "Source": task.get("sourceId"),
        "Flow": task.get("parentFlowId"),
        "Comes from": task.get("parentTaskId"),
        "Retried as": task.get("retriedAs"),
        "Continued as": task.get("continuedAs"),
        "Files": ", ".join(f"{file['name']} ({file['size']:,} bytes)" for file in task["files"]),
        "Kept until": _local(task["cleanupAfter"], "%Y-%m-%d %H:%M") if "cleanupAfter" in task else None,
    }


def _timeline(task: TaskJson) -> list[str]:
    lines, last_day = [], ""
    for event in task["timeline"]:
        day = _local(event["at"], "%Y-%m-%d")
        words = ": ".join(filter(None, (event["kind"].replace("_", " "), one_line(event.get("detail", ""), 300))))
        times = f" ({event['repeats'] + 1} times)" if event.get("repeats") else ""
        lines.append(_wrapped(f"  {'' if day == last_day else day:<10} {_local(event['at'], '%X')}  ", words + times))
        last_day = day
    return lines


def section(name: str, text: str) -> str:
    return f"{name}\n{textwrap.indent(text.strip(), '  ')}" if text.strip() else ""


def _wrapped(lead: str, text: str) -> str:
    """Break between words only, so that an id can be copied."""
    width, indent = screen_width() or len(lead + text), " " * len(lead)
    return textwrap.fill(
        text, width, initial_indent=lead, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _took(task: TaskJson, now: int) -> str:
    """Empty for a run that was heard of only at its end."""
    began_at = task.get("startedAt", task["createdAt"])
    return "" if task.get("endedAt") == began_at else spell_duration(max(0, task.get("endedAt", now) - began_at))


def _ago(age: int) -> str:
    return f"{spell_duration(max(age, SECOND)).split()[0]} ago"


def _local(instant: int, form: str) -> str:
    return time.strftime(form, time.localtime(instant / SECOND))
