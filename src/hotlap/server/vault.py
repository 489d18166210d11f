"""Secrets, encrypted at rest. Each is bound to its repository, environment and name."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hotlap.common.errors import HotlapError
from hotlap.github.app import AppKey
from hotlap.store.database import Database
from hotlap.store.server import secrets as table

# The server's own. No job gets a secret whose name starts as these do.
WEBHOOK_SECRET = "HOTLAP_WEBHOOK_SECRET"
FORGE_TOKEN = "HOTLAP_FORGE_TOKEN"
APP_ID = "HOTLAP_APP_ID"
APP_KEY = "HOTLAP_APP_KEY"

_MAX_BYTES = 48 << 10  # GitHub's limit
_NONCE_BYTES = 12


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
        if name.upper() == APP_KEY:
            AppKey("", value)  # It refuses what is no key.
        key = _key(repository, environment, name)
        table.put_secret(self._database, key, self.seal(value.encode(), _associated_data(key)))

    def delete(self, repository: str, name: str, environment: str = "") -> None:
        if not table.delete_secret(self._database, _key(repository, environment, name)):
            where = f'the environment "{environment}" of ' if environment else ""
            raise HotlapError(f'{where}{repository} has no secret "{name}"')

    def names(self, repository: str) -> list[table.SecretName]:
        return table.secret_names(self._database, repository.lower())

    def get(self, repository: str, name: str, environment: str = "") -> str:
        if (data := self._opened(key := _key(repository, environment, name))) is None:
            raise self._key_error("does not open", [key])
        return data.decode()

    def for_jobs(self, repository: str, environment: str = "") -> dict[str, str]:
        return {
            one.name: self.get(repository, one.name, environment)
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
            raise self._key_error("is missing, and with it the key to", keys)
        elif unopened := [key for key in keys if self._opened(key) is None]:
            raise self._key_error("does not open", unopened)

    def seal(self, data: bytes, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, purpose.encode())

    def unseal(self, sealed: bytes, purpose: str) -> bytes:
        if (data := self._unseal(sealed, purpose)) is None:
            raise HotlapError(f"{self._key_file} does not open {purpose}; put back the earlier key")
        return data

    def _opened(self, key: table.SecretKey) -> bytes | None:
        """Empty if there is no such secret, and None if the key does not open it."""
        sealed = table.sealed_secret(self._database, key)
        return sealed and self._unseal(sealed, _associated_data(key))

    def _unseal(self, sealed: bytes, purpose: str) -> bytes | None:
        nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, rest, purpose.encode())
        except InvalidTag:
            return None

    def _key_error(self, trouble: str, keys: list[table.SecretKey]) -> HotlapError:
        listed = ", ".join(
            f"{name} of {repository}" + (f" (environment {environment})" if environment else "")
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


def _key(repository: str, environment: str, name: str) -> table.SecretKey:
    return repository.lower(), environment.lower(), name.upper()


def _associated_data(key: table.SecretKey) -> str:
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
