"""Secrets, encrypted at rest. Each is bound to its repository, environment and name."""

import os
import re
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.store.database import Database

# The server's own. No job gets a secret whose name starts as these do.
WEBHOOK_SECRET = "HOTLAP_WEBHOOK_SECRET"
FORGE_TOKEN = "HOTLAP_FORGE_TOKEN"

_MAX_BYTES = 48 << 10  # GitHub's limit
_NONCE_BYTES = 12
_Key = tuple[str, str, str]  # a secret's repository, environment and name


class SecretName(Struct, frozen=True):
    name: str
    environment: str
    changed: float


class Vault:
    def __init__(self, database: Database, key_file: Path) -> None:
        self._database = database
        self._key_file = key_file

    def put(self, repository: str, name: str, value: str, environment: str = "") -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise HotlapError(f'"{name}" cannot name a secret; use letters, digits and _')
        if not 0 < len(value.encode()) <= _MAX_BYTES:
            raise HotlapError(f"a secret must hold from 1 byte to {_MAX_BYTES >> 10} KiB")
        if name.upper() == FORGE_TOKEN and not re.fullmatch(r"[!-~]+", value := value.strip()):
            raise HotlapError(f"{FORGE_TOKEN} cannot go in a header; give the token alone")
        key = _key(repository, environment, name)
        sealed = self.seal(value.encode(), _bond(key))
        insert = "INSERT OR REPLACE INTO secrets VALUES (?,?,?,?,?)"
        self._database.execute(insert, *key, sealed, time.time())

    def delete(self, repository: str, name: str, environment: str = "") -> None:
        delete = "DELETE FROM secrets WHERE repository = ? AND environment = ? AND name = ?"
        if not self._database.execute(delete, *_key(repository, environment, name)).rowcount:
            where = (
                f'the environment "{environment}" of {repository}' if environment else repository
            )
            raise HotlapError(f'{where} has no secret "{name}"')

    def names(self, repository: str) -> list[SecretName]:
        query = "SELECT name, environment, changed FROM secrets WHERE repository = ? ORDER BY 2, 1"
        return [SecretName(*row) for row in self._database.rows(query, repository.lower())]

    def get(self, repository: str, name: str) -> str:
        return self._open(_key(repository, "", name))

    def for_jobs(self, repository: str, environment: str = "") -> dict[str, str]:
        return {
            one.name: self._open(_key(repository, environment, one.name))
            for one in self.names(repository)
            if one.environment == environment.lower() and not one.name.startswith("HOTLAP_")
        }

    def check(self, repositories: Iterable[str]) -> None:
        """That the key opens every secret, since each run would fail otherwise.

        A first key is made now. The sandbox cannot hide a file that appears after a job began.
        """
        keys = [
            _key(repository, one.environment, one.name)
            for repository in repositories
            for one in self.names(repository)
        ]
        if not keys:
            self.seal(b"", "")
        elif not self._key_file.exists():
            raise self._shut_out("is missing, and with it the key to", keys)
        elif shut := [key for key in keys if self._unseal(self._sealed(key), _bond(key)) is None]:
            raise self._shut_out("does not open", shut)

    def seal(self, data: bytes, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, purpose.encode())

    def unseal(self, sealed: bytes, purpose: str) -> bytes:
        if (data := self._unseal(sealed, purpose)) is None:
            raise HotlapError(f"{self._key_file} does not open {purpose}; put back the earlier key")
        return data

    def _open(self, key: _Key) -> str:
        if not (sealed := self._sealed(key)):
            return ""
        if (data := self._unseal(sealed, _bond(key))) is None:
            raise self._shut_out("does not open", [key])
        return data.decode()

    def _sealed(self, key: _Key) -> bytes:
        query = "SELECT sealed FROM secrets WHERE repository = ? AND environment = ? AND name = ?"
        return self._database.value(query, *key) or b""

    def _unseal(self, sealed: bytes, purpose: str) -> bytes | None:
        nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, rest, purpose.encode())
        except InvalidTag:
            return None

    def _shut_out(self, trouble: str, keys: list[_Key]) -> HotlapError:
        listed = ", ".join(
            f"{name} of {repository}" + f" (environment {environment})" * bool(environment)
            for repository, environment, name in keys
        )
        fix = "put the key back, or set or delete each with `hotlap secret`; then start the server"
        return HotlapError(f"{self._key_file} {trouble} {listed}; {fix}")

    @cached_property
    def _cipher(self) -> AESGCM:
        try:
            if not self._key_file.exists():
                _write_key(self._key_file)
            return AESGCM(bytes.fromhex(self._key_file.read_text()))
        except OSError as error:
            raise HotlapError(f"cannot use the key {self._key_file}: {error.strerror}") from None
        except ValueError:
            fix = "it must hold 64 hexadecimal digits, as from `openssl rand -hex 32`"
            raise HotlapError(f"{self._key_file} is not a key; {fix}") from None


def _key(repository: str, environment: str, name: str) -> _Key:
    return repository.lower(), environment.lower(), name.upper()


def _bond(key: _Key) -> str:
    return "\0".join(key)


def _write_key(path: Path) -> None:
    """It appears whole or not at all, and of two that are made at once the first stays."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
        file.write(os.urandom(32).hex() + "\n")
        file.flush()
        os.fsync(file.fileno())
    try:
        os.link(draft, path)
    except FileExistsError:
        pass
    finally:
        draft.unlink()
