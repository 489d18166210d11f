"""Translates the webhooks in which Gitea differs from GitHub."""

from hotlap.source.payloads import Payload, text_at

_REVIEWS = {
    "pull_request_approved": "approved",
    "pull_request_rejected": "changes_requested",
    "pull_request_comment": "commented",
}
_ACTIONS = {
    "synchronized": "synchronize",
    "label_updated": "labeled",
    "label_cleared": "unlabeled",
    "updated": "edited",
    "reviewed": "submitted",
}


def as_github(event: str, payload: Payload) -> tuple[str, Payload]:
    if action := _ACTIONS.get(text_at(payload, "action")):
        payload = payload | {"action": action}
    if state := _REVIEWS.get(event):
        review = {"state": state, "body": text_at(payload, "review", "content")}
        return "pull_request_review", payload | {"review": review}
    return event, payload
