"""The system calls that a sandbox refuses, as a program for the kernel's seccomp filter.

Namespaces leave three ways out: a socket file, the user's key ring, and a namespace of the
command's own, from which it could remove a file that is only covered by a mount.
"""

import errno
import struct
from typing import NamedTuple


class _Machine(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int
    clone: int
    refused: tuple[int, ...]
    """unshare, setns, add_key, request_key, keyctl, ptrace and process_vm_writev."""


MACHINES = {
    "x86_64": _Machine(0xC000003E, 41, 53, 56, (272, 308, 248, 249, 250, 101, 311)),
    "aarch64": _Machine(0xC00000B7, 198, 199, 220, (97, 268, 217, 218, 219, 117, 271)),
}
_MISSING = (425, 435)
"""io_uring_setup and clone3, whose arguments a filter cannot see. Programs do without them."""
_X32_CALLS, _CLONE_NEWUSER = 0x40000000, 0x10000000
_FAMILIES = (2, 10, 16)
"""AF_INET, AF_INET6 and AF_NETLINK, which stay within the sandbox's own network."""
_PAIRS, _TYPE_BITS = (1, 5), 0xF
"""SOCK_STREAM and SOCK_SEQPACKET. One of a pair of datagram sockets can send to any address."""

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCH, _FIRST, _SECOND = 0, 4, 16, 24  # Places in the kernel's seccomp_data.


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)


def _when(test: int, value: int, *then: bytes) -> bytes:
    block = b"".join(then)
    return _op(test, value, 0, len(block) // 8) + block


def program(machine_name: str) -> bytes:
    machine = MACHINES[machine_name]
    allow = _op(_RETURN, 0x7FFF0000)
    refuse, missing = (_op(_RETURN, 0x50000 | code) for code in (errno.EPERM, errno.ENOSYS))
    families = (_when(_IF_EQUAL, family, allow) for family in _FAMILIES)
    pairs = (_when(_IF_EQUAL, kind, allow) for kind in _PAIRS)
    first, kind = _op(_LOAD, _FIRST), _op(_LOAD, _SECOND) + _op(_AND, _TYPE_BITS)
    native = _when(
        _IF_EQUAL,
        machine.audit_arch,
        _op(_LOAD, _NUMBER),
        _when(_IF_AT_LEAST, _X32_CALLS, missing),
        *(_when(_IF_EQUAL, number, missing) for number in _MISSING),
        *(_when(_IF_EQUAL, number, refuse) for number in machine.refused),
        _when(_IF_EQUAL, machine.socket, first, *families, refuse),
        _when(_IF_EQUAL, machine.socketpair, kind, *pairs, refuse),
        _when(_IF_EQUAL, machine.clone, first, _when(_IF_ANY_BIT, _CLONE_NEWUSER, refuse)),
        allow,
    )
    return _op(_LOAD, _ARCH) + native + missing
