"""Signs in as a GitHub App, and as one of its installations. It needs `cryptography`."""

import base64
import json
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from hotlap.common.errors import HotlapError
from hotlap.github.rest import FixedToken, GitHubError, RestClient

_CLOCK_DRIFT_SECONDS = 60
_JWT_SECONDS = 600  # the most that GitHub accepts
_RENEWAL_SECONDS = 300  # A token that is handed out must last through a slow fetch.


class AppKey:
    """The credentials of the App itself. `app_id` is its ID or its client ID."""

    def __init__(self, app_id: str, pem: str) -> None:
        self._issuer = int(app_id) if app_id.isdecimal() else app_id
        try:
            key = serialization.load_pem_private_key(pem.encode(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, rsa.RSAPrivateKey):
            fix = "give the whole .pem file from the App's settings on GitHub"
            raise HotlapError(f"the GitHub App's private key cannot be read; {fix}")
        self._key = key

    def token(self) -> str:
        issued = int(time.time()) - _CLOCK_DRIFT_SECONDS
        claims = {"iat": issued, "exp": issued + _JWT_SECONDS, "iss": self._issuer}
        parts = ({"alg": "RS256", "typ": "JWT"}, claims)
        signed = b".".join(_base64(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
        return (signed + b"." + _base64(signature)).decode()

    def discard(self, token: str) -> bool:
        return False


@dataclass(frozen=True)
class InstallationToken:
    value: str = field(repr=False)
    expires: float


@dataclass(frozen=True)
class AppInstallation:
    id: int
    permissions: Mapping[str, str]


class GitHubApp:
    def __init__(self, api_url: str, key: AppKey, *, patience: float = 120) -> None:
        # Tokens are not content, and jobs that start together must not wait for each other.
        self.client = RestClient(api_url, key, patience=patience, write_interval=0)

    def installation(self, target: str) -> AppInstallation:
        """`target` is `OWNER/REPO` or an organization."""
        try:
            found = self.client.get(
                f"/{'repos' if '/' in target else 'orgs'}/{target}/installation"
            )
        except GitHubError as error:
            if error.status != 404:
                raise
            fix = "install it from the App's settings on GitHub"
            raise GitHubError(f"the GitHub App is not installed on {target}; {fix}", 404) from None
        return AppInstallation(found["id"], found["permissions"])

    def create_token(
        self,
        installation: int,
        repositories: Sequence[str] = (),
        permissions: Mapping[str, str] | None = None,
    ) -> InstallationToken:
        """For an hour. Without repositories (`REPO` alone) or permissions, it has all of them."""
        limits = {"repositories": list(repositories), "permissions": permissions}
        path = f"/app/installations/{installation}/access_tokens"
        made = self.client.post(path, {name: limit for name, limit in limits.items() if limit})
        expires = datetime.fromisoformat(made["expires_at"]).timestamp()
        return InstallationToken(made["token"], expires)


class InstallationCredentials:
    """Keeps a token of the App's installation on a repository or an organization current."""

    def __init__(self, app: GitHubApp, target: str, installation: int | None = None) -> None:
        self._app = app
        self._target = target
        self._installation = installation
        self._held: InstallationToken | None = None
        self._renewing = threading.Lock()

    def token(self) -> str:
        with self._renewing:
            if not self._held or self._held.expires < time.time() + _RENEWAL_SECONDS:
                # Asked each time, since an App that is installed again has a new number.
                number = self._installation or self._app.installation(self._target).id
                self._held = self._app.create_token(number)
            return self._held.value

    def discard(self, token: str) -> bool:
        with self._renewing:
            if self._held and self._held.value == token:
                self._held = None
        return True


def revoke_token(api_url: str, token: str) -> None:
    try:
        RestClient(api_url, FixedToken(token), patience=0).delete("/installation/token")
    except GitHubError as error:
        if error.status != 401:  # It has expired, or its holder has revoked it.
            raise


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
