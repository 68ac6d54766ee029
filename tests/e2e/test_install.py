"""The demo runs from what a user would install, outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ("adapters", "bot", "client", "ledger", "LICENSE", "README.md", "pyproject.toml", ".gitignore")


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def as_wheel(source):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Test"],
    ):
        call("git", *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
async def test_the_installed_demo(new_home, tmp_path, package):
    source, environment = tmp_path / "source", tmp_path / "environment"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    venv.create(environment)
    # Dependencies come from the tests' own environment, so no index is needed. A path added like this brings no
    # editable install along, so the checkout stays out of sight.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    call(environment / "bin" / "python", *install, package(source), cwd=tmp_path)
    shutil.rmtree(source)
    assert (packages / "ledger" / "store" / "migrations" / "env.py").exists()
    assert (packages / "adapters" / "slack" / "manifest.yaml").exists()

    result = await new_home.cli(
        "demo", program=environment / "bin" / "taskbell", env={"TELEGRAM_BOT_TOKEN": "1:unused"}
    )
    assert (result.code, result.err) == (0, "")
    story = (
        "3 active",
        "60%",
        "✅ Build the site",
        "❌ Run the tests",
        "🚫 Migrate the database",
        "✅ Nightly backup",
        "✋ Deploy?",
        "✅ Deploy?",
        "✋ Release 1.4 › review",
        "✅ Release 1.4 › review",
        "Shipped shop-1.4.tar.gz",
        "6 ended",
    )
    positions = [result.out.index(words) for words in story]
    assert positions == sorted(positions)
    assert (new_home.processes(), list(new_home.state.iterdir())) == ([], [])
