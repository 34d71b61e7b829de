"""Which account on this machine is at the other end of a connection. It decides when there is no users file.

The kernel tells it directly for a Unix socket. For TCP on loopback the client's own socket is looked up by
its addresses, with sock_diag(7), at a cost that does not grow with the number of sockets. A socket that its
program has closed has no owner, though the kernel then reports root. A kdb+ client waits for the answer to
its handshake, so it is still there to be asked about.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tickcore.system.access import account_name

_End: TypeAlias = tuple[Any, ...]
"""A host and a port, as `getsockname` gives them."""

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_HEADER = struct.Struct("=IHH8x")
_REQUEST = struct.Struct("=BB2xI")
_SOCKET_ID = struct.Struct("!HH16s16s4x8s")
_ANSWER = struct.Struct("=xB62xII")
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_CREDENTIALS = struct.Struct("=iII")

_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2 = 1, 4, 5


class _Socket(NamedTuple):
    state: int
    uid: int
    inode: int


def objection_to(link: socket.socket) -> str:
    """Why the peer of an accepted socket may not come in. Blank for this process's account, and for root."""
    try:
        uid = _unix_peer(link) if link.family == socket.AF_UNIX else _tcp_peer(link)
    except OSError as error:
        return f"its account cannot be looked up ({error.strerror}). Use the Unix socket, or set usersFile"
    if uid is None:
        return "it was gone before its account was known. A client must wait for the answer to its handshake"
    if uid in (0, os.geteuid()):
        return ""
    return (
        f"it belongs to the account {account_name(uid)}, and only this server's own account and root may "
        "connect. To let others in, set usersFile (make one with `retick passwd`)"
    )


def _unix_peer(link: socket.socket) -> int:
    return int(
        _CREDENTIALS.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[1]
    )


def _tcp_peer(link: socket.socket) -> int | None:
    # Event loops hand out wrappers that remember addresses, and it is the kernel that must be asked.
    with socket.socket(fileno=os.dup(link.fileno())) as ours:
        if (peer := _peer_of(ours)) is None:
            return None
        found = _finder()(ours.family, peer, ours.getsockname())
        # If the connection was reset meanwhile, its addresses may have passed to another.
        is_open = found and found.inode and found.state in (_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2)
        return found.uid if found and is_open and _peer_of(ours) else None


def _peer_of(link: socket.socket) -> _End | None:
    try:
        return tuple(link.getpeername())
    except OSError:
        return None


@cache
def _finder() -> Callable[[int, _End, _End], _Socket | None]:
    """Some sandboxes and emulators have no sock_diag. There the whole table is read, which is slower."""
    with socket.create_server(("127.0.0.1", 0)) as known:
        try:
            return (
                _ask_kernel if _ask_kernel(known.family, known.getsockname(), ("0.0.0.0", 0)) else _read_table
            )
        except OSError:
            return _read_table


def _ask_kernel(family: int, local: _End, remote: _End) -> _Socket | None:
    """The kernel gives a listener on `local` if there is no such connection."""
    hosts = (socket.inet_pton(family, end[0]) for end in (local, remote))
    body = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES)
    body += _SOCKET_ID.pack(local[1], remote[1], *hosts, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.connect((0, 0))
        kernel.send(_HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + body)
        answer = kernel.recv(8192, socket.MSG_DONTWAIT)
    is_found = _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY
    return _Socket(*_ANSWER.unpack_from(answer, _HEADER.size)) if is_found else None


def _read_table(family: int, local: _End, remote: _End) -> _Socket | None:
    """An IPv6 socket, such as Java's, can reach an IPv4 address, and is then in the other table."""
    tables = {"tcp": b"", "tcp6": bytes(10) + b"\xff\xff"} if family == socket.AF_INET else {"tcp6": b""}
    for name, prefix in tables.items():
        wanted = [_spelled(prefix + socket.inet_pton(family, end[0]), end[1]) for end in (local, remote)]
        with Path("/proc/net", name).open() as table:
            for fields in map(str.split, table):
                if fields[1:3] == wanted:
                    return _Socket(int(fields[3], 16), int(fields[7]), int(fields[9]))
    return None


def _spelled(host: bytes, port: int) -> str:
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", host)) + f":{port:04X}"
