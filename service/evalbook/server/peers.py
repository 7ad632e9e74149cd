"""Asks Linux which user is at the other end of a loopback connection, as sock_diag(7) describes."""

import os
import socket
import struct
import sys

Address = tuple[str, int]

# The key in a WSGI environ of the caller's address and the server's, if the system can name the caller.
CONNECTION = "evalbook.connection"

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_ESTABLISHED = 4, 20, 1, 1
_LOOPBACK_INTERFACE = 1
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_QUESTION = struct.Struct("=BBxxI4s16s16sI8s")  # inet_diag_req_v2
_ANSWER = struct.Struct("=xB62xI")  # The state and the uid in an inet_diag_msg.


def owner(caller: Address, server: Address) -> int | None:
    """The uid of the caller's socket, or None unless that socket is on this machine and established."""
    if sys.platform != "linux":
        return None
    family = socket.AF_INET6 if ":" in caller[0] else socket.AF_INET
    question = _QUESTION.pack(
        family,
        socket.IPPROTO_TCP,
        1 << _TCP_ESTABLISHED,
        struct.pack("!HH", caller[1], server[1]),
        socket.inet_pton(family, caller[0]),
        socket.inet_pton(family, server[0]),
        _LOOPBACK_INTERFACE,
        _NO_COOKIE,
    )
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + question)
        answer = kernel.recv(1024, socket.MSG_DONTWAIT)  # The kernel answers during the send.
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid = _ANSWER.unpack_from(answer, _HEADER.size)
    # The kernel answers for a socket in any state, and reports a closed one as root's.
    return int(uid) if state == _TCP_ESTABLISHED else None


def is_own_user_or_root(caller: Address, server: Address) -> bool:
    uid = owner(caller, server)
    return uid is not None and uid in (0, os.geteuid())


def can_be_named(host: str) -> bool:
    """Tries a connection of its own, since some kernels and sandboxes have no sock_diag."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with (
            socket.create_server((host, 0), family=family) as server,
            socket.create_connection(server.getsockname()[:2]) as caller,
        ):
            uid = owner(caller.getsockname()[:2], server.getsockname()[:2])
    except OSError:
        return False
    return uid is not None and uid == os.geteuid()
