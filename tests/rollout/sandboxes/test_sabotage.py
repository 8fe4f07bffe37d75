"""A policy that wrecks its own sandbox gets no `SandboxError`. Every excess is bounded, in case a guard fails."""

import asyncio
import shutil
import subprocess
import tempfile

import pytest

from rewards.sandbox import SandboxSpec

KILLED = 137
PRELUDE = "import os, shutil, sys, time\n"

WRECKS = {
    "symlink": "os.symlink(sys.executable, 'solution.py')",
    "fifo": "os.mkfifo('solution.py')",
    "huge": "open('solution.py', 'w').truncate(4 << 20)",
    "directory": "os.makedirs('solution.py/a/b'); os.chmod('solution.py/a', 0)",
    "closed workspace": "os.chmod('..', 0); os.chmod('.', 0)",
    "deleted workspace": "shutil.rmtree(os.getcwd())",
    "linked workspace": "here = os.getcwd(); os.rmdir(here); os.symlink('/usr', here)",
    "deep": "for _ in range(300): os.mkdir('solution.py'); os.chdir('solution.py')",
    "killed parent": "import contextlib\nwith contextlib.suppress(OSError): os.kill(os.getppid(), 9)",
}


@pytest.mark.parametrize("wreck", WRECKS)
async def test_a_wrecked_workspace_reads_as_nothing_and_works_again(sandbox, run, wreck):
    code, output = await run(sandbox, PRELUDE + WRECKS[wreck])
    assert code in (0, KILLED), output
    assert await sandbox.read("solution.py", 1 << 20) is None
    await sandbox.write("solution.py", b"restored")
    assert await (await sandbox.start(["cat", "solution.py"])).stdout.read() == b"restored"


EXCESSES = {
    "one large file": "open('f', 'wb').write(bytes(5 << 20)); sys.exit()",
    "many files": "for i in range(12): open(str(i), 'wb').write(bytes(2 << 20))",
    "empty files": "for i in range(1500): open(str(i), 'w')",
    "closed directory": "os.mkdir('d'); fs = [open(f'd/{i}', 'wb') for i in range(12)]; os.chmod('d', 0)\n"
    "for f in fs: f.write(bytes(2 << 20))",
    "deleted files": "fs = [open(str(i), 'wb') for i in range(12)]\n"
    "for f in fs: os.unlink(f.name); f.write(bytes(2 << 20))",
    "memory": "held = b'x' * (160 << 20)",
    "processes": "for _ in range(6): os.fork()",
}


async def test_every_excess_is_stopped_and_harms_no_other_sandbox(sandboxes, sandbox, run):
    async def exceed(name):
        code = f"{PRELUDE}try:\n exec({EXCESSES[name]!r})\nexcept OSError: os.killpg(0, 9)\ntime.sleep(20)"
        async with sandboxes.open(SandboxSpec()) as greedy:
            exit_code, _ = await run(greedy, code)
            await greedy.write("verifier.py", bytes(1 << 20))
            await (await greedy.start(["true"])).wait()
            return name, exit_code

    bystander = await sandbox.start(["sh", "-c", "while read line; do /bin/true || exit; done"])
    outcomes = []
    for outcome in asyncio.as_completed(map(exceed, EXCESSES)):
        bystander.stdin.write(b"fork\n")
        outcomes.append(await outcome)
    bystander.stdin.close()
    assert dict(outcomes) == dict.fromkeys(EXCESSES, KILLED)
    assert await bystander.wait() == 0


async def test_files_hidden_from_the_count_do_not_fill_the_hosts_disk(
    backend, make_sandboxes, public_path, monkeypatch, run
):
    if backend != {"confinement": "landlock"}:
        pytest.skip("only Landlock uses the host's disk, and in the same way at every ABI")
    code = """if True:
        import os, socket, sys, time
        ours, theirs = socket.socketpair()
        for _ in range(int(sys.argv[1])):
            with open("file", "wb") as file:
                os.unlink("file")
                file.write(bytes(1 << 20))
                socket.send_fds(ours, [b"."], [file.fileno()])
        time.sleep(20)
    """
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", public_path], capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        monkeypatch.setattr(tempfile, "tempdir", str(public_path))
        async with make_sandboxes() as sandboxes, sandboxes.open(SandboxSpec()) as sandbox:
            all_but_a_little = (shutil.disk_usage(public_path).free >> 20) - 8
            assert (await run(sandbox, code, all_but_a_little))[0] == KILLED
    finally:
        subprocess.run(["umount", "--lazy", public_path], check=True)


async def test_memory_is_counted_across_processes_and_the_largest_dies(sandbox, run):
    code = """if True:
        import os, time
        shared = b"x" * (40 << 20)
        for size in (0, 0, 0, 100):
            if (pid := os.fork()) == 0:
                held = b"x" * (size << 20)
                time.sleep(20)
                os._exit(0)
        print(os.wait() == (pid, 9))
    """
    assert await run(sandbox, code) == (0, "True")


async def test_a_fork_bomb_that_keeps_trying_is_stopped(sandbox):
    code = """if True:
        import os, time
        end, generations = time.time() + 20, 7
        while generations and time.time() < end:
            try:
                if os.fork() == 0: os.setsid()
                generations -= 1
            except OSError:
                os.write(1, b".")
                time.sleep(0.01)
        time.sleep(20)
    """
    process = await sandbox.start([sandbox.python, "-S", "-c", code])
    async with asyncio.timeout(15):
        await process.stdout.read(1)  # A fork was refused, or the watchdog killed them all.
        await sandbox.stop()
        await process.stdout.read()
    assert await process.wait() == KILLED


async def test_stop_catches_daemons_that_keep_changing_their_pid(sandbox):
    code = PRELUDE + "print(flush=True); end = time.time() + 20\n"
    code += "while time.time() < end:\n if os.fork(): os._exit(0)\n os.setsid()"
    process = await sandbox.start([sandbox.python, "-S", "-c", code])
    await process.wait()
    async with asyncio.timeout(10):
        await sandbox.stop()
        assert await process.stdout.read() == b"\n"


async def test_killing_everything_in_a_namespace_leaves_the_sandbox_working(sandbox, backend, run):
    if backend["confinement"] != "bubblewrap":
        pytest.skip("safe to try only in a process namespace")
    code = """if True:
        import os, subprocess
        assert os.getppid() == 0 and open("/proc/1/comm").read() == "cat\\n"
        child = subprocess.Popen(["sleep", "20"])
        os.kill(-1, 9)
        subprocess.run(["sh", "-c", "kill -9 1; echo > /proc/1/fd/0; echo > /proc/1/mem"], capture_output=True)
        print(child.wait())
    """
    assert await run(sandbox, code) == (0, "-9")
    freezer = """if True:
        import os, signal, time
        assert os.getppid() == 0
        print(flush=True)
        end = time.time() + 20
        while time.time() < end:
            try: os.kill(-1, signal.SIGSTOP)
            except OSError: pass
    """
    async with asyncio.timeout(10):
        await (await sandbox.start([sandbox.python, "-S", "-c", freezer])).stdout.readline()
        await sandbox.start(["true"])
        await sandbox.stop()
    assert await run(sandbox, "print('alive')") == (0, "alive")
