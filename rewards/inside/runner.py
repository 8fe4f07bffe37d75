"""Runs a solution, in a fresh fork for each test. It never sees an expected answer, and the host never trusts it."""

from __future__ import annotations

import gc
import marshal
import os
import resource
import sys

from rewards.inside import outcomes
from rewards.inside.channel import MAX_MESSAGE_BYTES, MESSAGE, OUTCOME, READY, STOP, TEST, Channel, ChannelClosed
from rewards.inside.codec import SOLUTION_MODULE
from rewards.inside.handle import apply
from rewards.inside.interpreter import die_after, prepare_interpreter, set_limit
from rewards.inside.peer import Peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, NoReturn

FILE_NAME = "solution.py"
SIGKILL, SIGPROF = 9, 27
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36

# Imported once rather than in every fork. None of them starts a thread, and `random` reseeds itself after a fork.
WARM_MODULES = {
    *("array", "bisect", "cmath", "collections", "copy", "dataclasses", "datetime", "decimal", "fractions"),
    *("functools", "heapq", "itertools", "json", "math", "operator", "random", "re", "statistics", "string", "typing"),
}


class Test(Peer):
    def __init__(self, channel: Channel, namespace: dict[str, Any]) -> None:
        super().__init__(channel)
        self._namespace = namespace

    def perform(self, operation: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operation != "name":
            return apply(operation, args, kwargs)
        if args[0] not in self._namespace:
            sys.exit(1)  # Not a NameError, which a test that expects some exception would accept.
        return self._namespace[args[0]]


class Runner:
    def __init__(self, host: Channel, code: CodeType, cpu_seconds: float, max_output: int) -> None:
        self._host = host
        self._code = code
        self._cpu_seconds = cpu_seconds
        self._max_output = max_output
        self._files = _list_files()

    def run_program(self, given: bytes) -> None:
        """Streams are files in memory: nothing blocks on a full pipe, or waits for a child that holds one."""
        stdin, stdout = os.memfd_create("stdin"), os.memfd_create("stdout")
        with open(stdin, "wb", closefd=False) as file:
            file.write(given)
        os.lseek(stdin, 0, os.SEEK_SET)
        child = self._fork()
        if not child:
            os.dup2(stdin, 0)
            os.dup2(stdout, 1)
            set_limit(resource.RLIMIT_FSIZE, self._max_output)
            self._execute("__main__")
            sys.exit()  # The ordinary way out joins threads, runs `atexit` and flushes open files.
        outcome = self._wait(child)
        size = os.fstat(stdout).st_size
        if size >= self._max_output:
            outcome = outcomes.OUTPUT_LIMIT
        self._report(outcome, os.pread(stdout, size, 0) if outcome == outcomes.PASSED else b"")
        os.close(stdin)
        os.close(stdout)

    def run_module(self, kind: bytes, message: bytes) -> None:
        """Pass messages between the host and a fork, until the host says stop or the fork fails to answer."""
        down, up = os.pipe(), os.pipe()
        ours, theirs = Channel(up[0], down[1]), Channel(down[0], up[1])
        child = self._fork()
        if not child:
            ours.close()
            self._serve_test(theirs)
        theirs.close()
        try:
            while kind == MESSAGE:
                ours.send(MESSAGE, message)
                answer_kind, answer = ours.receive(MAX_MESSAGE_BYTES)
                if answer_kind != MESSAGE:
                    break
                self._host.send(MESSAGE, answer)
                kind, message = self._host.receive()
        except ChannelClosed:
            pass
        if kind != STOP:
            os.kill(child, SIGKILL)
        ours.close()
        self._report(self._wait(child))

    def _serve_test(self, channel: Channel) -> NoReturn:
        try:
            Test(channel, self._execute(SOLUTION_MODULE)).serve()
        except ChannelClosed:
            os._exit(0)
        finally:
            os._exit(1)

    def _fork(self) -> int:
        child = os.fork()
        if not child:
            self._host.close()
            os.setpgid(0, 0)
            _prctl(PR_SET_DUMPABLE, 1)  # Or it could not open /dev/stdin.
            die_after(self._cpu_seconds)
            set_limit(resource.RLIMIT_CPU, int(self._cpu_seconds) + 2)  # For those that ignore or escape the timer.
        return child

    def _execute(self, name: str) -> dict[str, Any]:
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = FILE_NAME
        sys.argv = [FILE_NAME]
        exec(self._code, vars(module))
        return vars(module)

    def _wait(self, child: int) -> str:
        """How the fork ended, counting the CPU time of the processes that it left behind."""
        _, status, usage = os.wait4(child, 0)
        spent = usage.ru_utime + usage.ru_stime
        try:
            os.killpg(child, SIGKILL)
            while True:
                usage = os.wait4(-child, 0)[2]
                spent += usage.ru_utime + usage.ru_stime
        except OSError:
            pass
        if spent > self._cpu_seconds or (os.WIFSIGNALED(status) and os.WTERMSIG(status) == SIGPROF):
            return outcomes.TIMEOUT
        if os.WIFSIGNALED(status) and os.WTERMSIG(status) == SIGKILL:
            return outcomes.KILLED
        return outcomes.CRASHED if status else outcomes.PASSED

    def _report(self, outcome: str, output: bytes = b"") -> None:
        """Also says whether a file or a process was left, in which case the next test gets a fresh sandbox."""
        clean = not _has_children() and _list_files() == self._files
        self._host.send(OUTCOME, b" ".join([outcome.encode(), b"clean" if clean else b"dirty", output]))


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _list_files() -> list[list[str]]:
    listings = []
    for folder in (".", os.environ.get("HOME", "."), os.environ.get("TMPDIR", "."), "/tmp", "/dev/shm"):
        try:
            listings.append(os.listdir(folder))  # noqa: PTH208
        except OSError:
            continue
    return listings


def _prctl(option: int, value: int) -> None:
    try:
        import ctypes
    except ImportError:
        return  # Some builds lack it. The wall clock then bounds what these options would have prevented.
    ctypes.pythonapi.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def main() -> None:
    prepare_interpreter()
    _prctl(PR_SET_DUMPABLE, 0)  # A fork can neither trace this process nor open its pipes.
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # A fork's orphans become ours to count and end.
    host = Channel.take_stdio()
    host.send(READY)
    source, cpu_seconds, max_output = marshal.loads(host.receive()[1])
    die_after(cpu_seconds + 1)
    try:
        code = compile(source, FILE_NAME, "exec", dont_inherit=True)
    except Exception:
        host.send(OUTCOME)
        return
    for name in WARM_MODULES.intersection(code.co_names):
        __import__(name)
    die_after(0)
    runner = Runner(host, code, cpu_seconds, max_output)
    gc.freeze()  # Or each fork's collector would copy every page.
    host.send(READY)
    while True:
        kind, body = host.receive()
        if kind == TEST:
            runner.run_program(body)
        else:
            runner.run_module(kind, body)
