"""What honest programs and callers rely on."""

import asyncio
import sys

import pytest

from rewards.sandbox import SandboxError, SandboxSpec


async def test_streams_environment_and_exit_code(sandbox):
    process = await sandbox.start(["sh", "-c", "cat /dev/stdin; echo $GIVEN >&2; exit 7"], {"GIVEN": "yes"})
    process.stdin.write(b"x" * 300_000)
    process.stdin.close()
    assert await process.stdout.read() == b"x" * 300_000
    assert await process.stderr.read() == b"yes\n"
    assert await process.wait() == 7


async def test_signals_and_missing_programs_have_the_shells_codes(sandbox):
    assert await (await sandbox.start(["sh", "-c", "kill -TERM $$"])).wait() == 143
    missing = await sandbox.start(["no-such-program"])
    assert await missing.wait() == 127
    assert b"no-such-program" in await missing.stderr.read()


async def test_python_is_our_version_with_its_standard_library(sandbox):
    code = "import ssl, sqlite3, sys, zlib; print(sys.version)"
    process = await sandbox.start(["sh", "-c", 'python3 -c "" && env -i "$(command -v python)" -c "$0"', code])
    assert (await process.stdout.read()).decode().strip() == sys.version


async def test_files_go_in_and_out_and_outlast_stop(sandbox):
    await sandbox.write("src/a.txt", b"12345")
    assert await (await sandbox.start(["sh", "-c", "echo 6 >> src/a.txt"])).wait() == 0
    await sandbox.stop()
    assert await (await sandbox.start(["cp", "src/a.txt", "b.txt"])).wait() == 0
    assert await sandbox.read("b.txt", 7) == b"123456\n"
    for path, max_bytes in [("b.txt", 6), ("src", 99), ("absent", 99), ("../workspace/b.txt", 99), ("/b.txt", 99)]:
        assert await sandbox.read(path, max_bytes) is None
    with pytest.raises(ValueError, match="inside the workspace"):
        await sandbox.write("../outside", b"")


async def test_a_write_that_fails_before_any_program_ran_is_an_error(sandbox):
    with pytest.raises(SandboxError, match="too long"):
        await sandbox.write("x" * 300, b"")


async def test_everyday_shell_work(sandbox):
    script = """set -e
        printf '#!/bin/sh\\necho ran' > tool; chmod +x tool; ./tool
        touch -d @1000 tool; cp -p tool "$HOME/copy"; stat -c %Y "$HOME/copy"
        mkdir d; mv tool d; sed -i s/ran/again/ d/tool; d/tool; mktemp > /dev/null
        sleep 30 & kill $!; wait $! || echo $?
        timeout 0.05 sleep 30 || echo $?
    """
    process = await sandbox.start(["sh", "-c", script])
    assert (await process.stdout.read()).split() == [b"ran", b"1000", b"again", b"143", b"124"]


async def test_programs_may_manage_their_children_and_reserve_address_space(sandbox, run):
    code = """if True:
        import mmap, os, resource, subprocess
        reserved = [mmap.mmap(-1, 1 << 28, mmap.MAP_PRIVATE) for _ in range(16)]
        resource.setrlimit(resource.RLIMIT_STACK, (resource.getrlimit(resource.RLIMIT_STACK)[1],) * 2)
        child = subprocess.Popen(["sleep", "30"], start_new_session=True)
        resource.prlimit(child.pid, resource.RLIMIT_CPU, (5, 5))
        os.killpg(child.pid, 9)
        print(child.wait())
    """
    assert await run(sandbox, code) == (0, "-9")


async def test_bubblewrap_has_a_fixed_workspace_shared_memory_and_loopback(sandbox, backend, run):
    if backend["confinement"] != "bubblewrap":
        pytest.skip("these need namespaces")
    code = """if True:
        import multiprocessing, os, socket
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(("localhost", server.getsockname()[1]))
        with multiprocessing.Pool(2) as pool:
            print(os.getcwd(), pool.map(abs, [-1]))
    """
    assert await run(sandbox, code) == (0, "/sandbox/workspace [1]")


async def test_wait_ignores_a_child_that_holds_the_pipes_and_survives_cancellation(sandbox):
    process = await sandbox.start(["sh", "-c", "sleep 30 & read line"])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.wait(), 0.02)
    process.stdin.write(b"go\n")
    assert await asyncio.wait_for(process.wait(), 10) == 0


async def test_the_gateway_answers_blocking_and_asynchronous_clients_and_sees_them_leave(sandboxes, run):
    left = asyncio.Queue()

    async def serve(reader, writer):
        writer.write((await reader.readline()).upper())
        left.put_nowait(await reader.read())
        writer.close()

    code = """if True:
        import asyncio, socket, sys, urllib.parse
        url = urllib.parse.urlsplit(sys.argv[1])
        with socket.create_connection((url.hostname, url.port)) as client:
            client.sendall(b"one\\n")
            print(url.path, client.recv(3).decode())
        async def main():
            reader, writer = await asyncio.open_connection(url.hostname, url.port)
            writer.write(b"two\\n")
            print((await reader.readline()).decode())
        asyncio.run(main())
    """
    async with await asyncio.start_server(serve, "127.0.0.1") as gateway:
        url = f"http://127.0.0.1:{gateway.sockets[0].getsockname()[1]}/v1"
        async with sandboxes.open(SandboxSpec(gateway_url=url)) as sandbox:
            assert await run(sandbox, code, sandbox.gateway_url) == (0, "/v1 ONE\nTWO")
            assert await asyncio.wait_for(asyncio.gather(left.get(), left.get()), 10) == [b"", b""]


async def test_images_are_refused(sandboxes):
    with pytest.raises(SandboxError, match="runs no images"):
        async with sandboxes.open(SandboxSpec(image="python:3")):
            pass
