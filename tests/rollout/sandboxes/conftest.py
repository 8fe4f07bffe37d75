import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import pytest
import pytest_asyncio

from rewards.sandbox import SandboxSpec
from rollout.sandboxes.local import Limits, LocalSandboxes
from rollout.sandboxes.local.keeper.identity import spare_uids
from rollout.sandboxes.local.keeper.linux import landlock_abi

SMALL = Limits(memory_mb=128, processes=24, file_mb=4, disk_mb=16)

# ABI 1 covers neither truncation, TCP nor signals. ABI 4 covers all but signals.
BACKENDS = {
    "bubblewrap": {"confinement": "bubblewrap"},
    "landlock": {"confinement": "landlock"},
    "landlock4": {"confinement": "landlock", "max_landlock_abi": 4},
    "landlock1": {"confinement": "landlock", "max_landlock_abi": 1},
}


@cache
def bubblewrap_works():
    command = ["bwrap", "--unshare-pid", "--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(command, capture_output=True).returncode == 0


def pytest_generate_tests(metafunc):
    """An older ABI changes what is confined, and for a shared uid who answers `kill`. It changes nothing else."""
    if "backend" in metafunc.fixturenames:
        file = metafunc.definition.path.stem
        names = ["bubblewrap", "landlock"]
        if file in ("test_confinement", "test_use") or (file == "test_sabotage" and spare_uids() is None):
            names.append("landlock1")
        if file == "test_confinement":
            names.append("landlock4")
        metafunc.parametrize("backend", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def backend(request):
    if request.param == "bubblewrap" and not bubblewrap_works():
        pytest.skip("bubblewrap is absent, or cannot make namespaces here")
    if request.param != "bubblewrap" and not landlock_abi():
        pytest.skip("the kernel has no Landlock")
    return BACKENDS[request.param]


@pytest.fixture(scope="session")
def make_sandboxes(backend):
    return partial(LocalSandboxes, SMALL, **backend)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def sandboxes(make_sandboxes):
    async with make_sandboxes() as entered:
        yield entered


@pytest.fixture
async def sandbox(sandboxes):
    async with sandboxes.open(SandboxSpec()) as opened:
        yield opened


@pytest.fixture
def public_path():
    """Unlike `tmp_path`, open to every uid, so that nothing but the sandbox protects it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture
def run():
    async def run_python(sandbox, code, *arguments):
        """The exit code and all output. Stops the sandbox."""
        process = await sandbox.start([sandbox.python, "-S", "-c", code, *map(str, arguments)])
        exit_code = await process.wait()
        await sandbox.stop()
        return exit_code, (await process.stdout.read() + await process.stderr.read()).decode().strip()

    return run_python
