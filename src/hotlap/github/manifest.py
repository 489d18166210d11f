"""Registers a GitHub App from a manifest: the form that GitHub takes, and what it gives back."""

from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from hotlap.github.rest import FixedToken, RestClient


@dataclass(frozen=True)
class RegisteredApp:
    id: str
    url: str
    key: str = field(repr=False)
    webhook_secret: str = field(repr=False)


def registration_url(server_url: str, organization: str, state: str) -> str:
    """Where a browser posts the manifest. Without an organization, the App is the user's own."""
    owner = f"/organizations/{organization}" if organization else ""
    return f"{server_url}{owner}/settings/apps/new?{urlencode({'state': state})}"


def complete_registration(api_url: str, code: str) -> RegisteredApp:
    """`code` is what GitHub sent the browser back with. It works once, and for an hour."""
    path = f"/app-manifests/{quote(code, safe='')}/conversions"
    app = RestClient(api_url, FixedToken(""), patience=0).post(path)
    return RegisteredApp(str(app["id"]), app["html_url"], app["pem"], app["webhook_secret"] or "")
