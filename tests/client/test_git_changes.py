import subprocess
import tempfile
from pathlib import Path

import pytest

from taskbell_client.git_changes import Baseline


def sh(folder, script):
    git = 'git() { command git -c user.name=t -c user.email=t@example.com "$@"; }; '
    return subprocess.run(["sh", "-ec", git + script], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(tmp_path):
    (folder := tmp_path / "a:b c").mkdir()
    sh(
        folder,
        "git init -q; echo 1 >old; echo 1 >dirty; echo x >gone; echo built >.gitignore; git add .; git commit -qm1",
    )
    return folder


def patch_after(folder, script):
    baseline = Baseline.take(folder, Path(tempfile.mkdtemp()))
    sh(folder, script)
    with tempfile.TemporaryFile() as file:
        has_changed = Baseline(folder, baseline.store).write_patch(file)
        baseline.discard()
        file.seek(0)
        return file.read().decode() if has_changed else None


def test_the_patch_has_what_changed_since_committed_or_not_and_nothing_from_before(repository):
    sh(repository, "echo earlier >>dirty; echo earlier >stray")
    patch = patch_after(repository, "echo 2 >>old; git commit -qm2 old; echo new >Ü; rm gone; echo 1 >built")
    stat = patch.partition("\n\n")[0].splitlines()
    assert [line.split()[0] for line in stat[:-1]] == ["gone", "old", "Ü"]
    assert (stat[-1], "earlier" in patch) == (" 3 files changed, 2 insertions(+), 1 deletion(-)", False)
    subprocess.run(["git", "apply", "--reverse", "--check"], cwd=repository, input=patch.encode(), check=True)


def test_the_repository_is_left_as_it_was(repository):
    listing = "find .git -type f | sort | xargs cksum"
    before = sh(repository, listing)
    assert "+new" in patch_after(repository, "echo new >new")
    assert sh(repository, listing) == before


def test_no_program_that_the_repository_names_is_run(repository):
    settings = ("core.fsmonitor", "filter.f.clean", "diff.d.textconv", "diff.external")
    script = "".join(f"git config {name} 'touch ../ran; cat'; " for name in settings)
    script += "git config filter.f.required true; echo '* filter=f diff=d' >.gitattributes; echo 2 >>old"
    assert "+2" in patch_after(repository, script)
    assert not (repository.parent / "ran").exists()


def test_it_keeps_to_its_folder_and_needs_no_commit_but_needs_a_repository(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    assert Baseline.take(inner, tmp_path / "store") is None
    sh(tmp_path, "git init -q")
    assert patch_after(inner, "echo 1 >../outside") is None
    assert "+++ b/inner/new" in patch_after(inner, "echo 1 >new; git init -q nested; touch nested/x")
