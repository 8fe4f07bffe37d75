"""The start-up check refuses a sandbox in which a guarantee is really broken, and says which."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from rewards.errors import UserError
from rollout.sandboxes import local
from rollout.sandboxes.local import LocalSandboxes, sandboxes, view
from rollout.sandboxes.local.keeper.identity import spare_uids
from rollout.sandboxes.local.keeper.linux import landlock_abi

pytestmark = pytest.mark.skipif(not landlock_abi(), reason="the kernel has no Landlock")

FAULTS = {
    "no Landlock": (
        ("landlock.py", 'syscall("landlock_restrict_self", self._ruleset)', "pass"),
        ["can read", "can write to a read-only path", "can change the user's files"],
    ),
    "no network filter": (
        ("filters.py", "_ALWAYS + _ON_THE_HOST_NETWORK", "_ALWAYS"),
        ["another TCP port", "a UDP port", "a second address", "a host Unix socket", "an abstract Unix socket"],
    ),
    "no file limit": (("launch.py", "_limit(resource.RLIMIT_FSIZE, plan.file_mb * MB)", "pass"), ["exceed file_mb"]),
}


async def refusal(**options):
    with pytest.raises(UserError) as raised:
        async with LocalSandboxes(**options):
            pass
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.fixture
def break_keeper(tmp_path, monkeypatch):
    def edit_a_copy(name, old, new):
        shutil.copytree(Path(local.__file__).parent / "keeper", tmp_path / "keeper")
        source = tmp_path / "keeper" / name
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))
        monkeypatch.setattr(sandboxes, "__file__", str(tmp_path / "sandboxes.py"))

    return edit_a_copy


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_broken_guard_is_named(break_keeper, fault):
    edit, breaches = FAULTS[fault]
    break_keeper(*edit)
    message = await refusal(confinement="landlock", max_landlock_abi=1)
    assert [breach for breach in breaches if breach not in message] == []


@pytest.mark.skipif(spare_uids() is not None, reason="a separate uid stops signals by itself")
async def test_unscoped_signals_are_named(break_keeper):
    break_keeper("filters.py", "rules += _WITHOUT_SIGNAL_SCOPE", "pass")
    assert "can signal another process" in await refusal(confinement="landlock", max_landlock_abi=1)


async def test_a_visible_task_file_is_named(backend, public_path, monkeypatch):
    tasks = public_path / "tasks.jsonl"
    tasks.touch()
    monkeypatch.setattr(view, "carve", lambda roots, hidden: roots)
    monkeypatch.setattr(view, "maskable", lambda hidden, roots: [])
    assert f"can read {tasks}" in await refusal(**backend, readable=[public_path], hidden=[tasks])


async def test_without_bubblewrap_landlock_is_used_and_without_either_both_are_explained(monkeypatch):
    monkeypatch.setenv("PATH", "")
    async with LocalSandboxes() as entered:
        assert entered.description == f"Landlock ABI {landlock_abi()} + seccomp"
    message = await refusal(max_landlock_abi=0)
    assert "bwrap is not installed" in message
    assert "no Landlock" in message


async def test_a_missing_readable_path_is_named(tmp_path):
    assert f"{tmp_path}/absent" in await refusal(readable=[tmp_path / "absent"])


@pytest.mark.skipif(os.getuid() != 0, reason="only root uses a separate uid")
async def test_a_readable_path_that_a_separate_uid_cannot_reach_names_the_fix():
    with tempfile.TemporaryDirectory() as closed:
        Path(closed, "agent").touch()
        assert f"chmod o+x {closed}" in await refusal(confinement="landlock", readable=[Path(closed, "agent")])
