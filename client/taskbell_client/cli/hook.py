"""`taskbell hook`."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing

from taskbell_client.cli import COMMANDS
from taskbell_client.cli.common import Parser, UsageError, duration, service_for
from taskbell_client.cli.streams import warn
from taskbell_client.durations import SECOND
from taskbell_client.hooks import events, service
from taskbell_client.hooks.agents import AGENTS, Agent
from taskbell_client.location import service_in_environment
from taskbell_client.run import new_key
from taskbell_client.runner.connector import Connector
from taskbell_client.transport import NOT_FOUND, Refused, ReportError

_ACTIONS = ("install", "uninstall")
_DEFAULT_OVER = 60 * SECOND


def parser() -> Parser:
    alone = "With only an agent's name, it takes that agent's hook event on standard input, and always exits 0."
    parser = Parser("hook", f"{COMMANDS['hook']} {alone}", "%(prog)s [install | uninstall] AGENT [OPTIONS]")
    add = parser.add_argument
    add("action", nargs="?", choices=_ACTIONS, metavar="install, uninstall", help="Change the agent's settings.")
    add("agent", choices=list(AGENTS), metavar="AGENT", help="claude or codex.")
    add("--to", metavar="ADDRESS", help="Where notices and questions go. By default, your DM.")
    add("--over", metavar="D", type=duration, help="Notify when a turn longer than this ends. By default, 1m.")
    add("--wait", metavar="D", type=duration, help="How long a question stays in chat: 12h, or for Codex 2m.")
    return parser


def main(words: Sequence[str], connector: Connector) -> int:
    if any(action in words for action in _ACTIONS) or (os.isatty(0) and not AGENTS.keys() & words):
        return _change_settings(words, connector)
    try:
        _take_event(parser().parse_args(words), connector)
    except (Exception, KeyboardInterrupt) as error:  # Any other exit code would disturb the agent, and 2 blocks it.
        warn(str(error) or type(error).__name__)
    return 0


def _take_event(options: Namespace, connector: Connector) -> None:
    if os.isatty(0):
        raise UsageError(f"The agent runs this itself. Set that up with: taskbell hook install {options.agent}")
    try:
        event = json.loads(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))
    except ValueError as error:
        raise UsageError(f"The hook event is not JSON: {error}.") from None
    if not isinstance(event, dict):
        raise UsageError("The hook event is not a JSON object.")
    if os.environ.get("TASKBELL_AGENT_PROCESS"):  # The service started this agent, and itself tells and asks for it.
        return
    agent = AGENTS[options.agent].as_it_runs()
    kept = None if service_in_environment() else service.kept(connector.folder, agent)
    over = _DEFAULT_OVER if options.over is None else options.over
    hook = events.Hook(agent, connector, kept or service_for(connector), options.to, over, _wait(agent, options))
    if answer := events.handle(hook, event):
        os.write(1, f"{json.dumps(answer)}\n".encode())


def _wait(agent: Agent, options: Namespace) -> int:
    return agent.default_wait if options.wait is None else int(options.wait)


def _change_settings(words: Sequence[str], connector: Connector) -> int:
    from taskbell_client.hooks import settings  # Not at the top, for the sake of start-up time.

    if words and words[-1] in _ACTIONS and not AGENTS.keys() & words:
        parser().error("Name the agent: claude or codex.")
    options = parser().parse_intermixed_args(words)
    agent = AGENTS[options.agent]
    path = agent.settings_path
    try:
        if options.action == "uninstall":
            was_there = settings.uninstall(agent)
            service.keep(connector.folder, agent, None)
            print(f"Took Taskbell's hooks out of {path}." if was_there else f"{path} has no hooks of Taskbell's.")
            return 0
        endpoint = service_for(connector)
        passed_on = [word for word in words if word not in (options.action, agent.name)]
        is_new = settings.install(agent, passed_on, _wait(agent, options))
    except settings.BadSettingsFile as error:
        warn(str(error))
        return 1
    service.keep(connector.folder, agent, endpoint)
    print(f"Added Taskbell's hooks to {path}." if is_new else f"{path} has Taskbell's hooks already.")
    if endpoint:
        print(f"They report to {endpoint.url}, with the token kept in {service.path_for(connector.folder, agent)}.")
    if is_new:
        trust = ", and trust the hooks when it asks" if agent.name == "codex" else ""
        print(f"Restart {agent.title}{trust}.")
    try:
        with closing(Connector(connector.folder)(endpoint)) as transport:
            if options.to and is_new:  # Nobody reads a hook's errors, so a wrong address must show now.
                greeting = {"text": f"{agent.title} will report and ask here.", "to": options.to}
                transport.send_message(greeting, new_key())
            else:
                transport.read_question("none", 0)
    except ReportError as error:
        if not (isinstance(error, Refused) and error.status == NOT_FOUND):
            warn(f"{error} Until that is mended, nothing reaches the chat.")
    return 0
