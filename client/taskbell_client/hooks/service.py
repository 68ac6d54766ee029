"""The service that an agent's hooks report to.

An agent that an editor or a daemon started lacks the shell's variables, so `install` keeps them in the state folder.
"""

from __future__ import annotations

from pathlib import Path

from taskbell_client.hooks import files
from taskbell_client.hooks.agents import Agent
from taskbell_client.run import Endpoint


def path_for(folder: Path, agent: Agent) -> Path:
    return folder / "hooks" / f"{agent.name}-service.json"


def keep(folder: Path, agent: Agent, service: Endpoint | None) -> None:
    if service:
        files.write_json(path_for(folder, agent), service._asdict())
    else:
        path_for(folder, agent).unlink(missing_ok=True)


def kept(folder: Path, agent: Agent) -> Endpoint | None:
    values = files.read_json(path_for(folder, agent))
    return Endpoint(values["url"], values["token"]) if values else None
