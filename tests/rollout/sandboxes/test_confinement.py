"""What a program cannot reach. Every target is a file, listener or process that the test made."""

import os
import select
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rewards.sandbox import SandboxSpec

ATTEMPT = """
import ctypes, fcntl, os, resource, socket, sys
from socket import *
for attempt in sys.argv[1:]:
    try:
        exec(attempt)
        print(attempt)
    except OSError:
        pass
"""


@pytest.fixture
def succeeding(run):
    async def attempts_that_succeed(sandbox, *attempts):
        code, output = await run(sandbox, ATTEMPT, *attempts)
        assert code == 0, output
        return output.splitlines()

    return attempts_that_succeed


async def test_readable_paths_are_read_only_and_hidden_ones_are_carved_out(
    make_sandboxes, public_path, succeeding, monkeypatch, run
):
    project = public_path / "project"
    (project / "data").mkdir(parents=True)
    (project / "tests").mkdir()
    for name in ("project/agent.py", "project/tests/answers", "project/data/notes", "project/data/tasks", "elsewhere"):
        (public_path / name).write_text("pass")
        (public_path / name).chmod(0o666)
    (project / "shortcut").symlink_to("data/tasks")
    (public_path / "alias").symlink_to("project")
    monkeypatch.setenv("HF_TOKEN", "secret")
    hidden = [project / "data/tasks", project / "run", project / "tests", Path("/usr/bin/tac")]
    async with (
        make_sandboxes(readable=[public_path / "alias"], hidden=hidden) as sandboxes,
        sandboxes.open(SandboxSpec()) as sandbox,
    ):
        (project / "run").mkdir()
        (project / "run/scores").write_text("1")
        agent = project / "agent.py"
        before = agent.stat()
        allowed = [f"open('{project}/data/notes')", f"sys.path.append('{public_path}/alias'); import agent"]
        assert allowed == await succeeding(
            sandbox,
            *allowed,
            *(f"open('{project}/{name}')" for name in ("data/tasks", "shortcut", "run/scores", "tests/answers")),
            f"open('{public_path}/elsewhere')",
            "open('/usr/bin/tac')",
            "open('/etc/shadow')",
            f"open('{agent}', 'a')",
            f"os.open('{agent}', os.O_RDONLY | os.O_TRUNC)",
            f"os.truncate('{agent}', 0)",
            f"os.chmod('{agent}', 0)",
            f"os.fchmod(os.open('{agent}', os.O_RDONLY), 0)",
            f"os.symlink('{agent}', 'link'); os.chmod('link', 0)",
            f"os.link('{agent}', 'hard')",
            f"os.utime('{agent}', (0, 0))",
            f"os.setxattr('{agent}', 'user.x', b'')",
            f"os.unlink('{agent}')",
        )
        assert agent.stat().st_ctime_ns == before.st_ctime_ns
        assert "secret" not in (await run(sandbox, "import os; print(os.environ)"))[1]


async def test_no_listener_but_the_gateway_hears_anything(sandboxes, public_path, succeeding):
    with ExitStack() as stack:

        def listen(family, kind, address):
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            if str(address).startswith("/"):
                os.chmod(address, 0o777)  # noqa: PTH101
            return listener

        gateway = listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
        spec = SandboxSpec(gateway_url=f"http://127.0.0.1:{gateway.getsockname()[1]}/v1")
        async with sandboxes.open(spec) as sandbox, sandboxes.open(SandboxSpec()) as offline:
            port = urlsplit(sandbox.gateway_url).port
            listeners = [
                listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
                listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.2", port)),
                listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
                listen(socket.AF_UNIX, socket.SOCK_STREAM, str(public_path / "stream")),
                listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{public_path}"),
                listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(public_path / "datagram")),
            ]
            await succeeding(
                sandbox,
                *(
                    f"s = socket({each.family}, {each.type}); s.connect({each.getsockname()!r}); s.send(b'x')"
                    for each in listeners
                ),
                f"socket().sendto(b'x', MSG_FASTOPEN, {listeners[0].getsockname()})",
                f"socketpair(type=SOCK_DGRAM)[0].sendto(b'x', '{public_path}/datagram')",
            )
            to_gateway = [f"socket().connect({address})" for address in (gateway.getsockname(), ("127.0.0.1", port))]
            assert await succeeding(offline, *to_gateway) == []
            assert select.select([gateway, *listeners], [], [], 0)[0] == []


async def test_a_host_process_cannot_be_read_signalled_or_limited(sandbox, succeeding):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as victim:
        assert (
            await succeeding(
                sandbox,
                *(f"open('/proc/{victim.pid}/{name}', 'rb').read(1)" for name in ("environ", "maps", "fd/0")),
                f"os.kill({victim.pid}, 15)",
                f"os.killpg({victim.pid}, 15)",
                f"import signal; signal.pidfd_send_signal(os.pidfd_open({victim.pid}), 15)",
                f"resource.prlimit({victim.pid}, resource.RLIMIT_NOFILE, (0, 0))",
                f"os.setpriority(os.PRIO_PROCESS, {victim.pid}, 19)",
                f"os.sched_setaffinity({victim.pid}, os.sched_getaffinity(0))",
                f"if ctypes.CDLL(None).ptrace(0x4206, {victim.pid}, 0, 0): raise OSError",
            )
            == []
        )
        await succeeding(
            sandbox,
            f"r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {victim.pid}); "
            "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')",
        )
    assert victim.returncode == 0


async def test_another_episode_is_out_of_reach(sandboxes, sandbox, succeeding):
    async with sandboxes.open(SandboxSpec()) as other:
        script = 'echo 1 > answer; chmod -R 777 ..; true & true & true & sh -c "echo \\$\\$ $PWD; exec cat"'
        process = await other.start(["sh", "-c", script])
        pid, workspace = (await process.stdout.readline()).decode().split()
        attempts = [f"open('{workspace}/answer')", f"open('/proc/{pid}/cwd/answer')", f"os.kill({pid}, 9)"]
        assert await succeeding(sandbox, *attempts) == []
        process.stdin.close()
        assert await process.wait() == 0
