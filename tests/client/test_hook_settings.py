"""`taskbell hook install` and `uninstall` on settings files as people save them, and what a question shows."""

import codecs
import json

import pytest

from taskbell_client.hooks import settings, tool_calls
from taskbell_client.hooks.agents import AGENTS
from taskbell_client.previews import spelled_out

THEIRS = {
    "env": {"NAME": 'Zoë {[",:'},
    "hooks": {"Stop": [{"matcher": "", "hooks": [{"type": "command", "command": "say done && taskbell send hi"}]}]},
    "model": "opus",
}
SAVED = {
    "two spaces": json.dumps(THEIRS, indent=2, ensure_ascii=False).encode() + b"\n",
    "tabs": json.dumps(THEIRS, indent="\t").encode(),
    "windows": codecs.BOM_UTF8 + json.dumps(THEIRS, indent=4).replace("\n", "\r\n").encode(),
    "one line": json.dumps(THEIRS, separators=(",", ":")).encode(),
    "by hand": b'\n{\n   "a" : [1.50, 1e3],\n\n   "a": "\\u00e9"\n}\n\n',
    "empty object": b"{}\n",
}


@pytest.fixture(params=AGENTS)
def agent(request, tmp_path, monkeypatch):
    agent = AGENTS[request.param]
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(agent.folder_variable, raising=False)
    assert agent.settings_path.is_relative_to(tmp_path)
    agent.settings_path.parent.mkdir()
    return agent


def commands(path):
    hooks = json.loads(path.read_bytes())["hooks"]
    return [handler["command"] for groups in hooks.values() for group in groups for handler in group["hooks"]]


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_the_rest_of_a_file_is_kept_byte_for_byte(agent, saved):
    path = agent.settings_path
    path.write_bytes(saved)
    assert settings.install(agent, [], 1000)
    assert not settings.install(agent, [], 1000)
    assert settings.install(agent, ["--over", "5m"], 1000)
    ours = [command for command in commands(path) if f"hook {agent.name}" in command]
    assert len(ours) == len(agent.events)
    assert all("--over 5m" in command for command in ours)
    assert json.loads(path.read_bytes()) | {"hooks": 0} == json.loads(saved) | {"hooks": 0}
    assert path.read_bytes().count(b"\r") == (path.read_bytes().count(b"\n") if b"\r" in saved else 0)
    assert settings.uninstall(agent)
    assert path.read_bytes() == saved
    assert not settings.uninstall(agent)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b'{\n// mine\n"a": 1}', "line 2"),
        (b"[]", "an object"),
        (b'{"hooks": {"Stop": {}}}', "hooks.Stop"),
        ("{}".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(agent, saved, cause):
    agent.settings_path.write_bytes(saved)
    with pytest.raises(settings.BadSettingsFile, match=cause):
        settings.install(agent, [], 1000)
    assert agent.settings_path.read_bytes() == saved


def test_a_link_a_mode_and_a_hook_added_beside_ours_are_kept(agent, tmp_path):
    (real := tmp_path / "dotfile.json").write_text("")
    real.chmod(0o640)
    agent.settings_path.symlink_to(real)
    settings.install(agent, [], 1000)
    values = json.loads(real.read_text())
    values["hooks"]["Stop"][0]["hooks"] += [{"command": "beep"}, {"command": f"taskbell hook {agent.name} --over 2m"}]
    real.write_text(json.dumps(values))
    settings.uninstall(agent)
    assert (commands(real), agent.settings_path.is_symlink(), real.stat().st_mode & 0o777) == (["beep"], True, 0o640)


@pytest.mark.parametrize(
    ("tool", "given", "action", "shown"),
    [
        ("Bash", {"command": "rm -r x #\rls\x1b[2K"}, "run a command", r"rm -r x #\rls\x1b[2K"),
        ("Edit", {"file_path": "menu", "old_string": "tea", "new_string": "ale"}, "edit a file", "-hot tea\n+hot ale"),
        ("Edit", {"file_path": "gone", "old_string": "tea", "new_string": "ale"}, "edit a file", "-tea\n+ale"),
        ("Write", {"file_path": "menu", "content": "cake\n"}, "overwrite a file", "-hot tea\n cake"),
        ("Write", {"file_path": "new", "content": "soup"}, "create a file", "+soup"),
        ("apply_patch", {"command": "*** Begin Patch\n-a\n+b"}, "edit files", "-a\n+b"),
        ("mcp__db__drop", {"table": "café"}, "use mcp__db__drop", '"table": "café"'),
        ("Edit", {"odd": 1}, "use Edit", '"odd": 1'),
    ],
)
def test_a_request_shows_its_command_or_its_diff(tmp_path, tool, given, action, shown):
    (tmp_path / "menu").write_bytes(b"hot tea\r\ncake\r\n")
    said, detail = tool_calls.describe({"tool_name": tool, "tool_input": given, "cwd": str(tmp_path)})
    assert said == action
    assert shown in spelled_out(detail)
