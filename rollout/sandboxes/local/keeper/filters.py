"""Which system calls each backend refuses, or leaves to the keeper to answer."""

import os
from errno import EACCES, EAFNOSUPPORT, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM
from functools import cache
from socket import AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, IPPROTO_TCP, MSG_FASTOPEN, SOCK_SEQPACKET, SOCK_STREAM

from .plan import Plan
from .seccomp import ALLOW, ASK_KEEPER, Arg, Rule, compile_filter, fail

_CLONE_NEWUSER = 0x10000000
_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE = 8, 15, 1024
_TERMINAL_IOCTLS = Arg(1, 0x5400, mask=0xFF00)
_SCHEDULING = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
_SCOPES_SIGNALS = 6
_COVERS_TRUNCATE = 3


def _flag(position: int, flag: int) -> Arg:
    return Arg(position, flag, mask=flag)


def _socket_type(kind: int) -> Arg:
    return Arg(1, kind, mask=0xF)


_ALWAYS = [
    # Their arguments or operations are out of a filter's sight. Libraries fall back to older calls.
    Rule("clone3 openat2 io_uring_setup", fail(ENOSYS)),
    Rule("ptrace process_vm_readv process_vm_writev pidfd_getfd", fail(EPERM)),
    Rule("add_key request_key keyctl bpf perf_event_open userfaultfd syslog unshare setns", fail(EPERM)),
    Rule("clone", fail(EPERM), (_flag(0, _CLONE_NEWUSER),)),
    # These objects hold memory that belongs to no process, and without a namespace they are the host's.
    Rule("shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl", fail(ENOSYS)),
    Rule("mq_open mq_unlink", fail(ENOSYS)),
    # It would fill a disk between two of the watchdog's rounds.
    Rule("fallocate", fail(EOPNOTSUPP)),
]

_IN_NAMESPACES = [
    # Some other families, such as vsock, ignore network namespaces.
    *(Rule("socket", ALLOW, (Arg(0, family),)) for family in (AF_UNIX, AF_INET, AF_INET6, AF_NETLINK)),
    Rule("socket", fail(EAFNOSUPPORT)),
    # Process 1 holds the sandbox open.
    Rule(_SCHEDULING, fail(EPERM), (Arg(0, 1),)),
]

_ON_THE_HOST_NETWORK = [
    *(
        Rule("socket", ALLOW, (Arg(0, family), _socket_type(SOCK_STREAM), Arg(2, protocol)))
        for family in (AF_INET, AF_INET6)
        for protocol in (0, IPPROTO_TCP)
    ),
    # One of a datagram pair could still send to any address.
    *(Rule("socketpair", ALLOW, (Arg(0, AF_UNIX), _socket_type(kind))) for kind in (SOCK_STREAM, SOCK_SEQPACKET)),
    Rule("socket socketpair bind listen", fail(EACCES)),
    Rule("connect", ASK_KEEPER),
    # Fast open connects without `connect`.
    Rule("sendto sendmmsg", fail(EOPNOTSUPP), (_flag(3, MSG_FASTOPEN),)),
    Rule("sendmsg", fail(EOPNOTSUPP), (_flag(2, MSG_FASTOPEN),)),
]

_ON_THE_HOST_DISK = [
    # Other requests preallocate space, change a file's attributes or direct a signal.
    Rule("ioctl", ALLOW, (_TERMINAL_IOCTLS,)),
    Rule("ioctl", fail(ENOTTY)),
    Rule("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", fail(EOPNOTSUPP)),
]

_WITHOUT_TRUNCATE_RIGHT = [
    Rule("truncate", fail(EACCES)),
    *(
        Rule(call, fail(EACCES), (Arg(position, os.O_TRUNC | mode, mask=os.O_TRUNC | os.O_ACCMODE),))
        for call, position in (("open", 1), ("openat", 2))
        for mode in (os.O_RDONLY, os.O_ACCMODE)
    ),
]

# Landlock does not cover these, and the kernel allows them on all of the user's own files and processes.
_SHARING_A_UID = [
    Rule("chmod fchmod fchmodat utimensat", ASK_KEEPER),
    Rule("chown fchown lchown fchownat utime utimes futimesat ioprio_set", fail(EPERM)),
    Rule("fcntl", fail(EPERM), (Arg(1, _F_SETLEASE),)),
    Rule(_SCHEDULING, ALLOW, (Arg(0, 0),)),
    Rule(_SCHEDULING, ASK_KEEPER),
    Rule("setpriority", ALLOW, (Arg(0, os.PRIO_PROCESS), Arg(1, 0))),
    Rule("setpriority", fail(EPERM)),
]

_WITHOUT_SIGNAL_SCOPE = [
    Rule("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", ASK_KEEPER),
    Rule("pidfd_send_signal", fail(ENOSYS)),
    *(Rule("fcntl", fail(EPERM), (Arg(1, command),)) for command in (_F_SETOWN, _F_SETOWN_EX)),
]


def filter_for(plan: Plan) -> bytes:
    return _compiled(plan.bwrap is not None, plan.landlock_abi, plan.uids is None)


@cache
def _compiled(namespaces: bool, abi: int, shares_uid: bool) -> bytes:
    if namespaces:
        return compile_filter(_ALWAYS + _IN_NAMESPACES)
    rules = _ALWAYS + _ON_THE_HOST_NETWORK + _ON_THE_HOST_DISK
    if abi < _COVERS_TRUNCATE:
        rules += _WITHOUT_TRUNCATE_RIGHT
    if shares_uid:
        rules += _SHARING_A_UID
    if shares_uid and abi < _SCOPES_SIGNALS:
        rules += _WITHOUT_SIGNAL_SCOPE
    return compile_filter(rules)
