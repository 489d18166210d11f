"""Keeps one comment on a pull request up to date."""

import hashlib
import re
from typing import Any

from hotlap.github.rest import GitHubError, RestClient


def keep_comment(
    client: RestClient, repository: str, number: str, subject: str, run: int, body: str
) -> bool:
    """Creates or edits the comment about `subject`. False if a later run has written it."""
    start = f"<!-- hotlap {hashlib.sha256(subject.encode()).hexdigest()[:12]} run "
    fields = {"body": f"{start}{run} -->\n{body}"}
    issues = f"/repos/{repository}/issues"
    for comment in client.pages(f"{issues}/{number}/comments"):
        marked = re.match(rf"{start}(\d+) -->", comment.get("body") or "")
        if marked and _is_own(client, comment.get("user") or {}):
            if int(marked[1]) > run:
                return False
            client.patch(f"{issues}/comments/{comment['id']}", fields)
            return True
    client.post(f"{issues}/{number}/comments", fields)
    return True


def _is_own(client: RestClient, author: dict[str, Any]) -> bool:
    """Anyone can copy the mark into a comment, and could then edit the verdict in it."""
    if author.get("type") == "Bot":
        return True
    try:
        return bool(client.get("/user")["id"] == author.get("id"))
    except GitHubError as error:
        if error.is_transient:
            raise
        return False  # A job's or an App's token has no user.
