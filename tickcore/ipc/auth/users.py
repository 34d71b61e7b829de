"""The users file: q's `-u` format, with salted hashes, public keys and rights added.

Each line is `user:secret` or `user:secret:rights`. A secret is a password, its MD5 or SHA-1 in hex (as in q),
`$scrypt-1$SALT$HASH`, or `$rsa-1$KEY` (a DER public key), the parts in base 64.

In q a password may hold colons, so rights belong after a hash or a key. After a plain password they count
only as `retick passwd --keep-password` of 0.1.0 spelled them, which is never a bare `admin`.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import logging
import os
import re
import threading
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import Path

from tickcore.errors import UsageError
from tickcore.q.values import from_name, to_name
from tickcore.system.access import Access
from tickcore.system.fs import DISK, FileSystem

log = logging.getLogger(__name__)

_SCRYPT, _RSA = "$scrypt-1$", "$rsa-1$"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_OURS = re.compile(rf"\$scrypt-1\${_BASE64}\${_BASE64}|\$rsa-1\${_BASE64}")
_Q_HASHES = {32: "md5", 40: "sha1"}
_Q_HASH = re.compile("[0-9a-fA-F]{32}|[0-9a-fA-F]{40}")


class Right(Flag):
    """SUBSCRIBE also covers queries."""

    NONE = 0
    PUBLISH = auto()
    SUBSCRIBE = auto()
    ADMIN = auto()

    @property
    def label(self) -> str:
        return ",".join(str(right.name).lower() for right in self)


ALL_RIGHTS = Right.PUBLISH | Right.SUBSCRIBE | Right.ADMIN
DEFAULT_RIGHTS = Right.PUBLISH | Right.SUBSCRIBE
_GRANTS = {"publish": Right.PUBLISH, "subscribe": Right.SUBSCRIBE, "admin": ALL_RIGHTS}


def parse_rights(text: str) -> Right | None:
    """The rights in a list such as `publish,subscribe`, or None if it is anything else."""
    rights = Right.NONE
    for word in re.split(r"[,\s]+", text.strip().lower()):
        if word not in _GRANTS:
            return None
        rights |= _GRANTS[word]
    return rights


def _scrypt(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(from_name(password), salt=salt, n=2**14, r=8, p=1, dklen=32)


def hash_password(password: str) -> str:
    salt = os.urandom(16)
    return f"{_SCRYPT}{base64.b64encode(salt).decode()}${base64.b64encode(_scrypt(password, salt)).decode()}"


def key_secret(public_der: bytes) -> str:
    return _RSA + base64.b64encode(public_der).decode()


def _is_plain(secret: str) -> bool:
    return not (secret.startswith((_SCRYPT, _RSA)) or _Q_HASH.fullmatch(secret))


def _hashed(secret: str) -> str:
    """The same secret, in a form that cannot be confused with the rights that follow it."""
    return hash_password(secret) if _is_plain(secret) else secret


@dataclass(frozen=True)
class User:
    name: str
    secret: str = field(repr=False)
    rights: Right = DEFAULT_RIGHTS

    def has_password(self, password: str) -> bool:
        if self.secret.startswith(_RSA):
            return False
        if self.secret.startswith(_SCRYPT):
            salt, expected = map(base64.b64decode, self.secret.removeprefix(_SCRYPT).split("$"))
            return hmac.compare_digest(_scrypt(password, salt), expected)
        if _Q_HASH.fullmatch(self.secret):
            digest = hashlib.new(_Q_HASHES[len(self.secret)], from_name(password)).hexdigest()
            return hmac.compare_digest(digest, self.secret.lower())
        return hmac.compare_digest(from_name(password), from_name(self.secret))

    def has_signed(self, text: bytes, signature: bytes) -> bool:
        if not self.secret.startswith(_RSA):
            return False
        from tickcore.ipc.auth import keys

        return keys.is_signed(base64.b64decode(self.secret.removeprefix(_RSA)), text, signature)


def _parse_line(line: str, place: str) -> User:
    name, colon, rest = line.partition(":")
    if not (colon and name.strip()):
        raise ValueError("write user:password, or add the user with `retick passwd`")
    secret, colon, last = rest.rpartition(":")
    rights = parse_rights(last) if colon else None
    if rights is not None and _is_plain(secret):
        log.warning("%s: a plain password with a colon is ambiguous. Set it with `retick passwd`.", place)
        rights = rights if last == rights.label else None
    if rights is None:
        secret, rights = rest, DEFAULT_RIGHTS
    if not secret:
        raise ValueError("the password is blank. Set one with `retick passwd`")
    if secret.startswith(("$scrypt-", "$rsa-")) and not _OURS.fullmatch(secret):
        raise ValueError(
            "the hash or key is damaged or from a newer Retick, or the rights after it are not "
            "publish, subscribe or admin. Set the user again with `retick passwd`"
        )
    return User(name.strip(), secret, rights)


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", "surrogateescape").split("\n")


def read_users(path: Path) -> dict[str, User]:
    try:
        lines = _lines(path)
    except OSError as error:
        raise UsageError(
            f"cannot read the users file {path}: {error.strerror}. Make it with: retick passwd {path} USER"
        ) from error
    users: dict[str, User] = {}
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                user = _parse_line(line, f"{path}, line {number}")
                if users.setdefault(user.name, user) is not user:
                    raise ValueError("this user is listed twice. Remove one line")
            except ValueError as error:
                raise UsageError(f"{path}, line {number}: {error}.") from None
    return users


def write_user(path: Path, name: str, user: User | None, fs: FileSystem = DISK) -> None:
    """Add, replace or (given None) remove one user. Other lines stay. Only the owner may read the file.

    Root keeps that owner: a server that could no longer read the file would go on with the old users.
    """
    lines = _lines(path) if path.exists() else []
    kept = [line for line in lines if line and line.partition(":")[0].strip() != name]
    added = [f"{user.name}:{_hashed(user.secret)}:{user.rights.label}"] if user else []
    path = path.resolve()
    with fs.drafting(path, path.with_name(f"{path.name}.draft"), 0o600) as file:
        file.append(from_name("".join(f"{line}\n" for line in kept + added)))
        if path.exists():
            fs.set_access(file.path, Access(path.stat().st_uid, file.path.stat().st_gid, 0o600))
    fs.sync_folder(path.parent)


class Users:
    """A server's view of the file, read again when it changes. Checks block; any thread may ask."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._stamp = self._current_stamp()
        self._users = read_users(path)
        self._decoy = User("", hash_password(to_name(os.urandom(16))))
        self._pepper = os.urandom(32)
        self._accepted: dict[User, bytes] = {}

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_ctime_ns

    def _find(self, name: str) -> User | None:
        with self._lock:
            if (stamp := self._current_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._users = read_users(self._path)
                    self._accepted = {}
                except UsageError as error:
                    log.error("%s The users that were read before still apply.", error)
            return self._users.get(name)

    def with_password(self, name: str, password: str) -> User | None:
        """Only a user's first login pays for the slow hash. An unknown name pays it too, to hide that."""
        user = self._find(name) or self._decoy
        mark = hmac.digest(self._pepper, from_name(password), "sha256")
        if hmac.compare_digest(self._accepted.get(user, b""), mark) or user.has_password(password):
            self._accepted[user] = mark
            return user
        return None

    def with_signature(self, name: str, text: bytes, signature: bytes) -> User | None:
        user = self._find(name)
        return user if user and user.has_signed(text, signature) else None
