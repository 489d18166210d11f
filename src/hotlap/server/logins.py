"""How the server signs in to a repository's forge: as a GitHub App, or with a token."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from hotlap.common.errors import HotlapError
from hotlap.github.app import AppKey, GitHubApp, InstallationCredentials
from hotlap.github.rest import FixedToken, RestClient
from hotlap.server.settings import Repository
from hotlap.server.vault import APP_ID, APP_KEY, FORGE_TOKEN, Vault

_PATIENCE_SECONDS = 5  # A longer pause is taken on the event loop, where it can be cancelled.


@dataclass(frozen=True)
class Login:
    """Using it blocks."""

    client: RestClient
    app: GitHubApp | None = None

    @cached_property
    def bot(self) -> str:
        """The user as whom the App's tokens act."""
        return f"{self.app.client.get('/app')['slug']}[bot]" if self.app else ""


class Logins:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        # A client remembers its tokens and its rate limit, so it lasts as long as its secrets.
        self._as_app = lru_cache(maxsize=None)(_as_app)
        self._with_token = lru_cache(maxsize=None)(_with_token)

    def of(self, repository: Repository) -> Login | None:
        """For the database's thread."""
        name, is_github = repository.name, repository.forge == "github"
        app_id, key = (self._vault.get(name, secret).strip() for secret in (APP_ID, APP_KEY))
        if is_github and app_id and key:
            return self._as_app(repository.api_url, name, app_id, key)
        if token := self._vault.get(name, FORGE_TOKEN):
            return self._with_token(repository.api_url, token, is_github)
        if is_github and (app_id or key):
            raise HotlapError(f"its GitHub App lacks the secret {APP_KEY if app_id else APP_ID}")
        return None


def _as_app(api_url: str, repository: str, app_id: str, key: str) -> Login:
    app = GitHubApp(api_url, AppKey(app_id, key), patience=_PATIENCE_SECONDS)
    credentials = InstallationCredentials(app, repository)
    return Login(RestClient(api_url, credentials, patience=_PATIENCE_SECONDS), app)


def _with_token(api_url: str, token: str, is_paced: bool) -> Login:
    patience, interval = _PATIENCE_SECONDS, 1 if is_paced else 0
    return Login(RestClient(api_url, FixedToken(token), patience=patience, write_interval=interval))
