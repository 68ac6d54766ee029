"""The client installs alone, and works without the application."""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

from tests.e2e.test_install import ROOT, as_git_url, call
from tests.support.programs import elsewhere


async def test_it_installs_alone_from_a_git_url(served, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT / "client", source / "client")
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create(environment)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    # The tests' own pip and hatchling build it. With no index, any dependency would fail the installation.
    install = ("-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", packages)
    call(sys.executable, *install, f"taskbell-client @ {as_git_url(source)}#subdirectory=client", cwd=tmp_path)
    shutil.rmtree(source)
    assert sorted(path.name for path in packages.iterdir()) == ["taskbell_client", "taskbell_client-0.1.0.dist-info"]
    assert (packages / "taskbell_client" / "py.typed").exists()

    program = "import taskbell_client\nwith taskbell_client.task('Alone'): pass"
    env = elsewhere(served, served.url, served.token)
    assert (await served.cli("-c", program, program=environment / "bin" / "python", env=env)).code == 0
    await served.task_where(task="Alone", status="succeeded")
