"""A small compiler from rules to a seccomp filter. The first rule that matches decides; the default is to allow."""

import ctypes
import errno
import struct
from collections.abc import Iterable
from typing import NamedTuple

from .linux import MACHINE, NUMBERS, syscall

ALLOW, ASK_KEEPER, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_ARCHITECTURE = 0xC00000B7 if MACHINE == "aarch64" else 0xC000003E
_NEWEST_REVIEWED_CALL = 450
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8


class Arg(NamedTuple):
    """A test of an argument's low 32 bits."""

    position: int
    value: int
    mask: int = 0xFFFFFFFF


class Rule(NamedTuple):
    calls: str
    """Names, separated by spaces."""
    action: int
    when: tuple[Arg, ...] = ()


def fail(code: int) -> int:
    return _ERRNO | code


def _op(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, operand)


def compile_filter(rules: Iterable[Rule]) -> bytes:
    # Another architecture's numbering would slip past the rules, and so might calls newer than they are.
    unknown = _op(_RETURN, fail(errno.ENOSYS))
    program = [_op(_LOAD, 4), _op(_IF_EQUAL, _ARCHITECTURE, if_true=1), unknown]
    program += [_op(_LOAD, 0), _op(_IF_ABOVE, _NEWEST_REVIEWED_CALL, if_false=1), unknown]
    for rule in rules:
        body = [_op(_RETURN, rule.action)]
        for arg in rule.when:
            load = [_op(_LOAD, 16 + 8 * arg.position), _op(_AND, arg.mask)]
            body = [*load, _op(_IF_EQUAL, arg.value, if_false=len(body)), *body]
        if rule.when:
            body.append(_op(_LOAD, 0))
        for name in rule.calls.split():
            if (number := NUMBERS[name]) is not None:
                program += [_op(_IF_EQUAL, number, if_false=len(body)), *body]
    return b"".join([*program, _op(_RETURN, ALLOW)])


def install(program: bytes, *, listen: bool = False) -> int:
    """With `listen`, returns the descriptor on which `ASK_KEEPER` calls arrive."""
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return syscall("seccomp", _SET_MODE_FILTER, _NEW_LISTENER if listen else 0, header)
