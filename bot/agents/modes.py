"""Pick the mode of a session. Some agents start in one that edits files and runs commands without asking."""

from dataclasses import dataclass

from acp import schema

from bot.agents.process import AgentFailure

# ACP does not say what a mode permits, so these are the ids in use. "default" is last, since it says the least.
_ASKING = ("read-only", "approve", "ask", "default")


@dataclass(frozen=True)
class Choice:
    mode: str
    option: str | None  # The id of the setting that holds it, where the agent offers its modes only as a setting.


def choose(
    name: str, wanted: str | None, session: schema.NewSessionResponse | schema.LoadSessionResponse
) -> Choice | None:
    """Return the mode to change to: the wanted one, or else one that asks permission. None if no change is needed."""
    offered, current, option = _offer(session)
    if wanted and wanted not in offered:
        there_are = f"Its modes are {', '.join(offered)}." if offered else "It offers no modes."
        raise AgentFailure(f"The agent {name} has no mode {wanted}. {there_are} Change its `mode` in the settings.")
    mode = wanted or next((each for each in _ASKING if each in offered), current)
    return None if mode == current else Choice(mode, option)


def _offer(session: schema.NewSessionResponse | schema.LoadSessionResponse) -> tuple[list[str], str, str | None]:
    if session.modes:
        return [mode.id for mode in session.modes.available_modes], session.modes.current_mode_id, None
    for option in session.config_options or ():
        if isinstance(option, schema.SessionConfigOptionSelect) and "mode" in (option.category, option.id):
            offered = [
                each.value
                for entry in option.options
                for each in (entry.options if isinstance(entry, schema.SessionConfigSelectGroup) else [entry])
            ]
            return offered, option.current_value, option.id
    return [], "", None
