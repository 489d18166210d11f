"""Tokens, and the browser sessions that they open. The store holds only their digests."""

import hashlib
import re
import secrets
import time
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError, suggest
from hotlap.store.database import Database

Role = Literal["read", "admin", "worker"]
ROLES: tuple[Role, ...] = get_args(Role)
SESSION_SECONDS = 30 * 24 * 60 * 60
_FROM_ENVIRONMENT = "HOTLAP_TOKEN"
_USE_PRECISION = 60  # seconds; recording every use would make each request a write


class Token(Struct, frozen=True):
    name: str
    role: Role
    created: float
    used: float | None


def create_token(database: Database, name: str, role: Role) -> str:
    """The new token's secret, which cannot be had again."""
    if not re.fullmatch(r"\w[\w.@+ -]{0,63}", name):
        raise HotlapError(
            f"{name[:80]!r} cannot name a token; use up to 64 letters, digits, spaces and ._@+-"
        )
    secret = f"hotlap_{secrets.token_urlsafe(32)}"
    if not _add(database, name, role, secret):
        raise HotlapError(f'there is a token "{name}" already; revoke it, or choose another name')
    return secret


def list_tokens(database: Database) -> list[Token]:
    rows = database.rows("SELECT * FROM tokens WHERE revoked IS NULL ORDER BY id")
    return [msgspec.convert(dict(row), Token) for row in rows]


def revoke_token(database: Database, name: str) -> None:
    if not _revoke(database, name):
        names = [token.name for token in list_tokens(database)]
        raise HotlapError(f'there is no token "{name}"{suggest(name, names)}')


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
        tokens = list_tokens(database)
        if any(token.role == "admin" for token in tokens):
            return None
        is_taken = any(token.name == "admin" for token in tokens)
        return create_token(database, "admin" + f"-{secrets.token_hex(2)}" * is_taken, "admin")


def find_token(database: Database, secret: str) -> Token | None:
    return _use(database, "digest = ?", _digest(secret))


def open_session(database: Database, token: Token) -> str:
    session, now = secrets.token_urlsafe(32), time.time()
    database.execute("DELETE FROM sessions WHERE expires < ?", now)
    database.execute(
        "INSERT INTO sessions SELECT ?, id, ? FROM tokens WHERE name = ? AND revoked IS NULL",
        *(_digest(session), now + SESSION_SECONDS, token.name),
    )
    return session


def find_session(database: Database, session: str) -> Token | None:
    condition = "id = (SELECT token FROM sessions WHERE digest = ? AND expires > ?)"
    return _use(database, condition, _digest(session), time.time())


def close_session(database: Database, session: str) -> None:
    database.execute("DELETE FROM sessions WHERE digest = ?", _digest(session))


def _use(database: Database, condition: str, *values: object) -> Token | None:
    rows = database.rows(f"SELECT * FROM tokens WHERE revoked IS NULL AND {condition}", *values)
    if not rows:
        return None
    if time.time() - (rows[0]["used"] or 0) > _USE_PRECISION:
        database.execute("UPDATE tokens SET used = ? WHERE id = ?", time.time(), rows[0]["id"])
    return msgspec.convert(dict(rows[0]), Token)


def _add(database: Database, name: str, role: Role, secret: str) -> bool:
    insert = "INSERT OR IGNORE INTO tokens (digest, name, role, created) VALUES (?,?,?,?)"
    return bool(database.execute(insert, _digest(secret), name, role, time.time()).rowcount)


def _revoke(database: Database, name: str) -> bool:
    update = "UPDATE tokens SET revoked = ? WHERE name = ? AND revoked IS NULL"
    return bool(database.execute(update, time.time(), name).rowcount)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
