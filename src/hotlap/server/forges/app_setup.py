"""The GitHub App that the server asks for, and where its secrets are kept."""

from typing import Any
from urllib.parse import urlsplit

from hotlap.common.errors import HotlapError
from hotlap.github.manifest import RegisteredApp
from hotlap.server.runs import Runs
from hotlap.server.settings import Repository
from hotlap.server.vault import APP_ID, APP_KEY, WEBHOOK_SECRET

# The server itself writes only checks. The other writes are what jobs may ask for.
PERMISSIONS = {
    **dict.fromkeys(("metadata", "merge_queues"), "read"),
    **dict.fromkeys(("checks", "contents", "deployments", "issues", "pages"), "write"),
    **dict.fromkeys(("pull_requests", "statuses"), "write"),
}
_EVENTS = """check_run check_suite create delete deployment deployment_status fork gollum
    issue_comment issues label merge_group milestone page_build public pull_request
    pull_request_review pull_request_review_comment push release repository_dispatch status watch
    workflow_dispatch"""
_MAX_NAME = 34


def manifest(repository: Repository, url: str, return_path: str) -> dict[str, Any]:
    """`url` is the server's own."""
    return {
        "name": f"Hotlap for {repository.owner}"[:_MAX_NAME],
        "description": f"Runs workflows on {urlsplit(url).hostname}.",
        "url": url,
        "hook_attributes": {"url": f"{url}/webhooks/github"},
        "redirect_url": url + return_path,
        "setup_url": f"{url}/workers",
        "public": False,
        "default_permissions": PERMISSIONS,
        "default_events": _EVENTS.split(),
    }


def keep_app(runs: Runs, repository: Repository, app: RegisteredApp) -> None:
    """GitHub shows its key only once."""
    secrets = {APP_ID: app.id, APP_KEY: app.key, WEBHOOK_SECRET: app.webhook_secret}
    with runs.database.durably():
        for name, value in secrets.items():
            if value:
                runs.vault.put(repository.name, name, value)


def others_with_app(runs: Runs, repository: Repository) -> list[str]:
    """The repositories whose App can serve this one too. An App belongs to one owner."""
    return [
        one.name
        for one in runs.settings.repositories
        if one.identity.rpartition("/")[0] == repository.identity.rpartition("/")[0]
        and one is not repository
        and runs.vault.get(one.name, APP_KEY)
    ]


def share_app(runs: Runs, repository: Repository, other: str) -> None:
    if other not in others_with_app(runs, repository):
        raise HotlapError(f'"{other}" has no GitHub App that {repository.name} can use')
    app_id, key, secret = (runs.vault.get(other, one) for one in (APP_ID, APP_KEY, WEBHOOK_SECRET))
    keep_app(runs, repository, RegisteredApp(app_id, "", key, secret))
