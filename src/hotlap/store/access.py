"""The server's tokens, and the browser sessions that they open. Only their digests are stored."""

import hashlib
import json
import re
import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct

from hotlap.common.errors import HotlapError, suggest
from hotlap.store.connections import unless_locked
from hotlap.store.database import Database

Role = Literal["read", "admin", "worker"]
ROLES: tuple[Role, ...] = get_args(Role)
SESSION_SECONDS = 30 * 24 * 60 * 60
_FROM_ENVIRONMENT = "HOTLAP_TOKEN"
_USE_PRECISION = 60  # seconds; recording every use would make each request a write


class AccessToken(Struct, frozen=True):
    name: str
    role: Role
    created: float
    used: float | None
    repositories: tuple[str, ...] = ()  # the only ones that it may read, in lower case


def create_token(
    database: Database, name: str, role: Role, repositories: Iterable[str] = ()
) -> str:
    """The new token's secret, which cannot be had again."""
    if not re.fullmatch(r"\w[\w.@+ -]{0,63}", name):
        fix = "use up to 64 letters, digits, spaces and ._@+-"
        raise HotlapError(f"{name[:80]!r} cannot name a token; {fix}")
    only = sorted({one.lower() for one in repositories})
    if only and role != "read":
        raise HotlapError("only a token with the role read can be limited to repositories")
    for one in only:
        if not re.fullmatch(r"[^\s/]+(/[^\s/]+)+", one):
            raise HotlapError(f"{one[:80]!r} is no repository; write it as OWNER/REPO")
    secret = f"hotlap_{secrets.token_urlsafe(32)}"
    if not _add(database, name, role, secret, only):
        raise HotlapError(f'there is a token "{name}" already; revoke it, or choose another name')
    return secret


def list_tokens(database: Database) -> list[AccessToken]:
    return _select(database, "1 ORDER BY id")


def revoke_token(database: Database, name: str, created: str | None = None) -> None:
    """With `created`, its time as text, not a later token of that name."""
    with database.transaction():
        tokens = {token.name: token for token in list_tokens(database)}
        if name not in tokens:
            raise HotlapError(f'there is no token "{name}"{suggest(name, tokens)}')
        if created not in (None, str(tokens[name].created)):
            raise HotlapError(f'that "{name}" is revoked already, and a newer token has its name')
        _revoke(database, name)


def has_admin(database: Database) -> bool:
    return any(token.role == "admin" for token in list_tokens(database))


def ensure_admin(database: Database, given: str | None) -> str | None:
    """Takes in $HOTLAP_TOKEN. If nobody could then administer, makes a token and gives it."""
    given = (given or "").strip()
    if given and not re.fullmatch(r"[!-~]+", given):
        raise HotlapError("HOTLAP_TOKEN cannot go in a header; use ASCII without spaces")
    with database.transaction():
        # The digest of a revoked token is kept, so that a restart does not bring it back.
        if given and not database.value("SELECT 1 FROM tokens WHERE digest = ?", _digest(given)):
            _revoke(database, _FROM_ENVIRONMENT)
            _add(database, _FROM_ENVIRONMENT, "admin", given)
        if has_admin(database):
            return None
        is_taken = any(token.name == "admin" for token in list_tokens(database))
        name = f"admin-{secrets.token_hex(2)}" if is_taken else "admin"
        return create_token(database, name, "admin")


def find_token(database: Database, secret: str) -> AccessToken | None:
    return _find(database, "digest = ?", _digest(secret))


def open_session(database: Database, token: AccessToken) -> str:
    session, now = secrets.token_urlsafe(32), time.time()
    database.execute("DELETE FROM sessions WHERE expires < ?", now)
    database.execute(
        "INSERT INTO sessions SELECT ?, id, ? FROM tokens WHERE name = ? AND revoked IS NULL",
        *(_digest(session), now + SESSION_SECONDS, token.name),
    )
    return session


def find_session(database: Database, session: str) -> AccessToken | None:
    condition = "id = (SELECT token FROM sessions WHERE digest = ? AND expires > ?)"
    return _find(database, condition, _digest(session), time.time())


def close_session(database: Database, session: str) -> None:
    database.execute("DELETE FROM sessions WHERE digest = ?", _digest(session))


class TokenUses:
    """Records when each token was last used, without ever making its request wait.

    A use that meets another connection's write lock is written with the next use of any token.
    """

    def __init__(self) -> None:
        self._unwritten: dict[AccessToken, float] = {}
        self._lock = threading.Lock()

    def record(self, database: Database, token: AccessToken) -> None:
        update = "UPDATE tokens SET used = ? WHERE name = ? AND created = ?"
        with self._lock:
            if (now := time.time()) - (token.used or 0) > _USE_PRECISION:
                self._unwritten[token] = now
            if self._unwritten:
                with unless_locked(database), database.transaction():
                    for one, used in self._unwritten.items():
                        database.execute(update, used, one.name, one.created)
                    self._unwritten.clear()


def _find(database: Database, condition: str, *values: object) -> AccessToken | None:
    return next(iter(_select(database, condition, *values)), None)


def _select(database: Database, condition: str, *values: object) -> list[AccessToken]:
    columns = "name, role, created, used, repositories"
    query = f"SELECT {columns} FROM tokens WHERE revoked IS NULL AND {condition}"
    rows = database.rows(query, *values)
    return [
        AccessToken(name, role, created, used, tuple(json.loads(only)))
        for name, role, created, used, only in rows
    ]


def _add(database: Database, name: str, role: Role, secret: str, only: Sequence[str] = ()) -> bool:
    added = database.execute(
        "INSERT OR IGNORE INTO tokens (digest, name, role, created, repositories) "
        "VALUES (?,?,?,?,?)",
        *(_digest(secret), name, role, time.time(), json.dumps(only)),
    )
    return bool(added.rowcount)


def _revoke(database: Database, name: str) -> bool:
    update = "UPDATE tokens SET revoked = ? WHERE name = ? AND revoked IS NULL"
    return bool(database.execute(update, time.time(), name).rowcount)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
