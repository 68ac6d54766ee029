"""Code outside adapters/ asks the registry about a platform, and never names one."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from adapters.registry import PLATFORMS

ROOT = Path(__file__).parents[2]
NAME = re.compile("|".join(PLATFORMS), re.IGNORECASE)
HELP_AND_OLD_FORMATS = re.compile("bot/cli/examples.py|ledger/store/migrations/")


def platform_names_in(node):
    """Search identifiers and strings, apart from docstrings and help texts."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or (isinstance(node, ast.keyword) and node.arg in ("help", "description")):
        return
    yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str) and NAME.search(value))
    for child in ast.iter_child_nodes(node):
        yield from platform_names_in(child)


def test_the_bot_and_the_ledger_name_no_platform():
    files = [path for folder in ("bot", "ledger") for path in (ROOT / folder).rglob("*.py")]
    files = [path for path in files if not HELP_AND_OLD_FORMATS.search(str(path))]
    found = {str(path.relative_to(ROOT)): list(platform_names_in(ast.parse(path.read_text()))) for path in files}
    assert found
    assert {path: names for path, names in found.items() if names} == {}


def test_the_search_finds_names_in_code_and_not_in_help():
    code = '"""Slack."""\nfrom adapters.slack import x\nif s.discord == "telegram": option(help="Slack")'
    assert list(platform_names_in(ast.parse(code))) == ["adapters.slack", "discord", "telegram"]


def test_the_registry_imports_no_sdk_and_no_adapter():
    program = "import sys; before = {*sys.modules}; import adapters.registry; print(*sys.modules.keys() - before)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    modules = loaded.stdout.split()
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"adapters", "ledger"}
    assert [name for name in modules if name.endswith(".adapter")] == []
