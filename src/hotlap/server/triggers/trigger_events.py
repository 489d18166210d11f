"""Finds the commit, the ref and the changed files that GitHub would run an event on."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hotlap.common.errors import HotlapError
from hotlap.source.change import NO_COMMIT, PULL_REQUEST_EVENTS, is_valid_ref
from hotlap.source.mirror import Mirror, Unreachable
from hotlap.source.payloads import Payload, text_at
from hotlap.store.server.deliveries import Delivery

_SKIP = re.compile(
    r"\[(skip ci|ci skip|no ci|skip actions|actions skip)\]|^skip-checks: ?true$", re.M
)
_PULL_NAME = re.compile(r"(?:#|(?:refs/)?pull/)?([0-9]{1,9})(?:/head|/merge)?")
_REF_FIELDS = {
    "workflow_dispatch": ("ref",),
    "create": ("ref",),
    "release": ("release", "tag_name"),
    "deployment": ("deployment", "ref"),
    "deployment_status": ("deployment", "ref"),
}


def runs_on_default_branch(event: str) -> bool:
    return event not in ("push", "merge_group", *PULL_REQUEST_EVENTS, *_REF_FIELDS)


def named_pull_requests(payload: Payload) -> set[int]:
    """Those that an event is about, and any number among its inputs, which may be one."""
    names = [text_at(payload, "pull_request", "number")]
    if text_at(payload, "issue", "pull_request"):
        names.append(text_at(payload, "issue", "number"))
    for values in (payload.get("inputs"), payload.get("client_payload")):
        names += [text_at(values, key) for key in values] if isinstance(values, dict) else []
    return {int(match[1]) for match in map(_PULL_NAME.fullmatch, names) if match}


class NothingToRun(HotlapError):
    pass


@dataclass(frozen=True)
class TriggerEvent:
    name: str
    payload: Payload
    sha: str
    ref: str
    changed_files: Callable[[], Sequence[str]] = tuple
    head: str = ""  # a pull request's own commit
    is_from_fork: bool = False
    fixed_refs: dict[str, str] = field(default_factory=dict)  # wherever they are when a job starts


class EventResolver:
    def __init__(self, mirror: Mirror, token: str) -> None:
        self._mirror = mirror
        self._token = token

    def of(self, delivery: Delivery) -> Iterator[TriggerEvent]:
        event, payload = delivery.event, delivery.payload
        if event == "push":
            yield self._push(payload)
        elif event in PULL_REQUEST_EVENTS:
            yield from self._pull_request(event, payload)
        elif event == "merge_group":
            ref, sha = (text_at(payload, event, key) for key in ("head_ref", "head_sha"))
            self._mirror.fetch(self._token)
            yield TriggerEvent(event, payload, self._mirror.obtain(self._token, sha), _checked(ref))
        else:
            if event != "workflow_run":  # That is about commits which are here already.
                self._mirror.fetch(self._token, named_pull_requests(payload))
            yield self._on_ref(event, payload)

    def _push(self, payload: Payload) -> TriggerEvent:
        mirror, ref = self._mirror, _checked(text_at(payload, "ref"))
        before, after = text_at(payload, "before"), text_at(payload, "after")
        if mirror.refs.get(ref) != after:
            mirror.fetch(self._token)
        if after == NO_COMMIT:
            raise NothingToRun(f"{ref} was deleted")
        sha = mirror.obtain(self._token, after)
        self._check_skip_marker(sha)

        def changed_files() -> list[str]:
            branched = "" if ref == f"refs/heads/{mirror.default_branch}" else mirror.default_tip
            since = mirror.commit(before) or mirror.merge_base(branched, sha)
            return mirror.changed_files(since, sha)

        return TriggerEvent("push", payload, sha, ref, changed_files)

    def _pull_request(self, event: str, payload: Payload) -> Iterator[TriggerEvent]:
        mirror, pull = self._mirror, payload.get("pull_request")
        number, branch = text_at(pull, "number"), text_at(pull, "base", "ref")
        if not number.isdecimal():
            raise HotlapError("the payload names no pull request")
        mirror.fetch(self._token, [int(number)])
        head = mirror.obtain(self._token, text_at(pull, "head", "sha"))
        base = mirror.commit(f"refs/heads/{branch}") or mirror.commit(text_at(pull, "base", "sha"))
        is_merged = text_at(pull, "merged") == "true"
        # Once it is merged, the base may hold the head, and the two would not differ.
        earlier = text_at(pull, "merge_base") or text_at(pull, "base", "sha")  # Gitea's, GitHub's
        since = (is_merged and mirror.commit(earlier)) or base
        if merge := "" if is_merged else mirror.merge(base, head):
            mirror.keep_merge(int(number), merge)
        fixed = {"head": head, "merge": merge, "merge_commit_sha": self._forges_merge(pull)}
        common = TriggerEvent(
            name="pull_request_target",
            payload=payload,
            sha=mirror.default_tip,
            ref=f"refs/heads/{mirror.default_branch}",
            changed_files=lambda: mirror.changed_files(mirror.merge_base(since, head), head),
            head=head,
            is_from_fork=_is_from_outside(pull),
            fixed_refs={f"refs/pull/{number}/{name}": sha for name, sha in fixed.items() if sha},
        )
        if event == "pull_request":
            yield common
            self._check_skip_marker(head)
        if is_merged:
            sha = mirror.obtain(self._token, text_at(pull, "merge_commit_sha"))
            yield replace(common, name=event, sha=sha, ref=f"refs/heads/{branch}")
        elif merge:
            yield replace(common, name=event, sha=merge, ref=f"refs/pull/{number}/merge")
        else:
            raise NothingToRun(f"pull request {number} conflicts with {branch}")

    def _forges_merge(self, pull: object) -> str:
        """Empty if the forge has made none, or has dropped it since."""
        try:
            sha = text_at(pull, "merge_commit_sha")
            return sha and self._mirror.obtain(self._token, sha)
        except Unreachable:
            raise
        except HotlapError:
            return ""

    def _on_ref(self, event: str, payload: Payload) -> TriggerEvent:
        mirror = self._mirror
        name = text_at(payload, *_REF_FIELDS[event]) if event in _REF_FIELDS else ""
        name = name or mirror.default_branch
        is_tag = event == "release" or text_at(payload, "ref_type") == "tag"
        as_branch = [] if is_tag else [f"refs/heads/{name}"]
        for ref in (name, *as_branch, f"refs/tags/{name}"):
            if ref in mirror.refs:
                return TriggerEvent(event, payload, mirror.commit(ref), ref)
        raise NothingToRun(f'the repository has no branch or tag "{name}"')

    def _check_skip_marker(self, sha: str) -> None:
        if asked := _SKIP.search(self._mirror.git("log", "-1", "--format=%B", sha)):
            raise NothingToRun(f"the commit's message says {asked[0]}")


def _is_from_outside(pull: object) -> bool:
    homes = {text_at(pull, side, "repo", "full_name").lower() for side in ("head", "base")}
    # Gitea lets anyone who can read push to refs/for/BRANCH. That pull request has no fork, and
    # no branch either.
    is_branchless = text_at(pull, "head", "ref").startswith("refs/pull/")
    is_unreviewed = is_branchless and text_at(pull, "merged") != "true"
    return is_unreviewed or len(homes) > 1 or "" in homes  # A deleted fork has no name.


def _checked(ref: str) -> str:
    if not ref.startswith("refs/") or not is_valid_ref(ref):
        raise HotlapError(f'the payload has "{ref}" where a ref belongs')
    return ref
