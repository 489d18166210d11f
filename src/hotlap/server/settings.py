"""The settings of a server or worker. They come from its own file alone, never a repository's."""

import os
import re
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from hotlap.common.errors import HotlapError, Problems, suggest
from hotlap.common.toml import TomlNode
from hotlap.config import Settings, load_settings, own_files
from hotlap.config.file import SettingsFile, TableReaders
from hotlap.config.values import (
    Readers,
    one_of,
    read_amount,
    read_count,
    read_flag,
    read_table,
    read_text,
    read_texts,
)
from hotlap.github.urls import api_url
from hotlap.server.pool_settings import POOL, PoolSettings, mistake_in_pool, pool_from
from hotlap.source.working_tree import WORKFLOWS, Address
from hotlap.store.files.bucket import Bucket


class Repository(Struct, frozen=True):
    url: str  # what git fetches
    name: str  # owner/repo
    server_url: str
    forge: Literal["github", "gitea", "git"] = "git"
    api_url: str = ""
    workflows: str = WORKFLOWS
    poll: int = 0  # seconds; 0 relies on webhooks
    catch_up: bool = True
    statuses: Literal["runs", "jobs", "none"] = "runs"
    default_permissions: Literal["read", "write"] = "read"  # of a GitHub App's tokens for jobs
    vars: dict[str, str] = {}
    environment_vars: dict[str, dict[str, str]] = {}  # by the environment's name in lower case
    protected_environments: tuple[str, ...] = ()
    keep_failed_jobs: int = 0  # seconds
    warm: bool | None = None  # by default, as each machine's settings say

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    @property
    def identity(self) -> str:
        return f"{self.server_url}/{self.name}".lower()


class Temporal(Struct, frozen=True):
    address: str
    namespace: str = "default"
    heartbeat_timeout: int = 180  # An outage that is longer than this runs the jobs again.
    tls: bool = False
    server_name: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    api_key_file: str = ""


class ServerSettings(Struct, frozen=True):
    machine: Settings
    files: tuple[Path, ...]
    share_docker: bool = False
    platforms: dict[str, str] = {}
    url: str = ""  # as others reach the server
    key_file: str = ""
    attempts: int = 3
    unmatched_timeout: int = 24 * 60 * 60
    approval_timeout: int = 30 * 24 * 60 * 60  # as on GitHub
    keep_remote_jobs: int = 60 * 60
    shell_idle_time: int = 15 * 60
    repositories: tuple[Repository, ...] = ()
    temporal: Temporal | None = None
    pools: tuple[PoolSettings, ...] = ()
    storage: Bucket | None = None

    @property
    def home(self) -> Path:
        return self.machine.home

    @property
    def key_path(self) -> Path:
        return Path(self.key_file) if self.key_file else self.home / "secrets.key"

    @property
    def private_files(self) -> list[str]:
        """What jobs must not see, besides the state folder."""
        keys = (self.temporal.key_file, self.temporal.api_key_file) if self.temporal else ()
        files = (*map(str, self.files), self.key_file, *keys)
        return [os.path.realpath(one) for one in files if one]

    def find_repository(self, name: str) -> Repository | None:
        return next((one for one in self.repositories if one.name.lower() == name.lower()), None)

    def repository_at(self, identity: str) -> Repository | None:
        """None for a working tree's runs, and once the repository has left the settings."""
        return next((one for one in self.repositories if one.identity == identity), None)

    def repository(self, name: str) -> Repository:
        if found := self.find_repository(name):
            return found
        hint = suggest(name, (one.name for one in self.repositories))
        fix = hint or "; add it to [[repositories]] in the file of the server's --config"
        raise HotlapError(f'the server has no repository "{name}"{fix}')


def load_server_settings() -> ServerSettings:
    problems, files = Problems(), tuple(own_files())
    values: dict[str, Any] = {}
    for path in files:
        with problems:
            values |= _ServerFile(path, problems).read_server()
    with problems:
        machine = load_settings()
    problems.raise_errors()
    return ServerSettings(machine, files, **values.pop("server", {}), **values)


def _web_address(value: object) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/\S*)?", str(value)):
        raise ValueError('an address such as "https://ci.example.org"')
    return str(value).rstrip("/")


def _repository_name(value: object) -> str:
    if not re.fullmatch(r"[\w.-]+/(?!\.\.?$)[\w.-]+", str(value)):
        raise ValueError('a name such as "owner/repo"')
    return str(value)


def _tables_by_name(value: object) -> dict[str, dict[str, str]]:
    if not isinstance(value, dict) or not all(isinstance(one, dict) for one in value.values()):
        raise ValueError('a table of tables, such as { live = { HOST = "example.org" } }')
    return {name.lower(): read_table(table) for name, table in value.items()}


_SERVER: Readers = (
    {"url": _web_address}
    | dict.fromkeys(
        ("attempts", "unmatched-timeout", "approval-timeout", "shell-idle-time"), read_count
    )
    | {"keep-remote-jobs": read_amount}
)
_REPOSITORY: Readers = {
    "url": read_text,
    "name": _repository_name,
    "forge": one_of("github", "gitea", "git"),
    "server-url": _web_address,
    "api-url": _web_address,
    "workflows": lambda value: os.path.normpath(read_text(value)),
    "poll": read_count,
    "catch-up": read_flag,
    "statuses": one_of("runs", "jobs", "none"),
    "default-permissions": one_of("read", "write"),
    "vars": read_table,
    "environment-vars": _tables_by_name,
    "protected-environments": read_texts,
    "warm": read_flag,
    "keep-failed-jobs": read_amount,
}
_TEMPORAL: Readers = {"heartbeat-timeout": read_count, "tls": read_flag} | dict.fromkeys(
    ("address", "namespace", "server-name"), read_text
)


class _ServerFile(SettingsFile):
    def __init__(self, path: Path, problems: Problems) -> None:
        super().__init__(path, problems)
        self._folder = path.absolute().parent

    def read_server(self) -> dict[str, Any]:
        readers: Readers = {"share-docker": read_flag, "platforms": read_table}
        tables: TableReaders = {
            "server": lambda node: self._section(node, _SERVER | {"key-file": self._path}),
            "temporal": self._temporal,
            "repositories": self._repositories,
            "pools": self._pools,
            "storage": self._storage,
        }
        keys = [key for key in self._top.value if key in readers or key in tables]
        return self._values(self._top, keys, readers, tables)

    def _path(self, value: object) -> str:
        return str(self._folder / os.path.expanduser(read_text(value)))

    def _temporal(self, node: TomlNode) -> Temporal:
        files = dict.fromkeys(("ca-file", "cert-file", "key-file", "api-key-file"), self._path)
        values = self._section(node, _TEMPORAL | files)
        if "address" not in values:
            raise ValueError('a table with an address, such as address = "127.0.0.1:7233"')
        return Temporal(**values)

    def _storage(self, node: TomlNode) -> Bucket:
        texts = dict.fromkeys(("bucket", "region", "prefix"), read_text)
        values = self._section(node, texts | {"endpoint": _web_address})
        if not values.get("bucket"):
            raise ValueError('a table with a bucket, such as bucket = "ci"')
        return Bucket(**values)

    def _pools(self, node: TomlNode) -> tuple[PoolSettings, ...]:
        found: dict[str, PoolSettings] = {}
        paths = dict.fromkeys(("config", "output-folder"), self._path)
        for values, table in self._tables(node, POOL | paths):
            if len(values) < len(table.value):  # Its mistake has been reported.
                continue
            if mistake := mistake_in_pool(values):
                self._table_error(table, mistake)
            elif values["name"] in found:
                self._table_error(table, f'"{values["name"]}" names two pools; rename one')
            else:
                for key in values.keys() & {"start", "stop", "logs"}:
                    program, *arguments = values[key] or [""]
                    values[key] = (
                        (self._path(program), *arguments) if "/" in program else values[key]
                    )
                found[values["name"]] = pool_from(values)
        return tuple(found.values())

    def _repositories(self, node: TomlNode) -> tuple[Repository, ...]:
        found: dict[str, Repository] = {}
        for values, table in self._tables(node, _REPOSITORY):
            if not values.get("url"):
                self._table_error(table, "this repository has no url; add the one that git clones")
                continue
            if ":" not in values["url"]:  # To git, that is a path.
                values["url"] = os.path.normpath(self._path(values["url"]))
            one = _repository(values)
            if found.setdefault(one.name.lower(), one) is not one:
                self._table_error(table, f'"{one.name}" is listed twice; give one another name')
        return tuple(found.values())


def _repository(values: dict[str, Any]) -> Repository:
    address = Address(values["url"], Path(values["url"]).name.removesuffix(".git"))
    server = values.get("server_url", address.server_url)
    on_github = address.is_hosted and urlsplit(server).hostname == "github.com"
    forge = values.get("forge", "github" if on_github else "git")
    api = {"gitea": f"{server}/api/v1", "github": api_url(server)}.get(forge, "")
    defaults = {
        "name": address.name,
        "server_url": server,
        "forge": forge,
        "api_url": api_url(server) if on_github else api,
        "poll": 60 if forge == "git" else 0,
    }
    return Repository(**defaults | values)
