"""The objects in GitHub's payloads, with every field that its published examples always have."""

import time
from functools import cached_property
from typing import Any
from urllib.parse import quote

from hotlap.github.urls import api_url
from hotlap.source.change import CodeChange, short_name

Payload = dict[str, Any]

# Each is a link named after its last word, or NAME=PATH.
_USER_LINKS = """followers following{/other_user} gists{/gist_id} starred{/owner}{/repo} repos
    subscriptions organizations=orgs events{/privacy} received_events"""
_REPOSITORY_LINKS = """forks keys{/key_id} collaborators{/collaborator} teams hooks events tags
    issue_events=issues/events{/number} assignees{/user} branches{/branch} blobs=git/blobs{/sha}
    git_tags=git/tags{/sha} git_refs=git/refs{/sha} trees=git/trees{/sha} statuses/{sha} languages
    stargazers contributors subscribers subscription commits{/sha} git_commits=git/commits{/sha}
    comments{/number} issue_comment=issues/comments{/number} contents/{+path} merges downloads
    compare/{base}...{head} archive={archive_format}{/ref} issues{/number} pulls{/number}
    milestones{/number} notifications{?since,all,participating} labels{/name} releases{/id}
    deployments"""
_COUNTS = "size stargazers_count watchers_count forks_count open_issues_count forks open_issues"
_REACTIONS = "total_count +1 -1 laugh hooray confused heart rocket eyes"


def links_at(url: str, listed: str) -> Payload:
    named = (word.rpartition("=") for word in listed.split())
    return {
        f"{name or path.partition('{')[0].rstrip('/')}_url": f"{url}/{path}"
        for name, _, path in named
    }


def each_of(names: str, value: object) -> Payload:
    return dict.fromkeys(names.split(), value)


def ids(kind: str, number: int = 1) -> Payload:
    return {"id": number, "node_id": f"{kind}_{number}"}


class PayloadObjects:
    """What git cannot tell is as GitHub has it for something that was just made."""

    def __init__(self, change: CodeChange, number: int) -> None:
        tree = change.tree
        self.change = change
        self.number = number  # of the issue or pull request
        self.owner = tree.name.split("/")[0]
        self.api = f"{api_url(tree.server_url)}/repos/{tree.name}"
        self.web = f"{tree.server_url}/{tree.name}"
        self.now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self.times = each_of("created_at updated_at", self.now)
        self.sender = self.user(change.actor)

    def user(self, login: str) -> Payload:
        server = self.change.tree.server_url
        url = f"{api_url(server)}/users/{login}"
        return {
            "login": login,
            **ids("U", 0),
            "type": "User",
            "site_admin": False,
            "gravatar_id": "",
            "avatar_url": f"{server}/{login}.png",
            "html_url": f"{server}/{login}",
            "url": url,
            **links_at(url, _USER_LINKS),
        }

    @cached_property
    def repository(self) -> Payload:
        tree = self.change.tree
        host = tree.server_url.partition("://")[2]
        return {
            **ids("R", 0),
            "name": tree.name.split("/")[1],
            "full_name": tree.name,
            "owner": self.user(self.owner) | {"name": self.owner, "email": None},
            "visibility": "public",
            "default_branch": tree.default_branch,
            "topics": [],
            "custom_properties": {},
            **each_of("private fork archived disabled is_template has_pages", False),
            "web_commit_signoff_required": False,
            **each_of("has_issues has_projects has_downloads has_wiki", True),
            **each_of("description homepage language license mirror_url", None),
            **each_of(f"{_COUNTS} watchers", 0),
            **each_of("created_at updated_at pushed_at", self.now),
            "url": self.api,
            **each_of("html_url svn_url", self.web),
            "clone_url": f"{self.web}.git",
            "git_url": f"git://{host}/{tree.name}.git",
            "ssh_url": f"git@{host}:{tree.name}.git",
            **links_at(self.api, _REPOSITORY_LINKS),
        }

    @property
    def head_commit(self) -> Payload | None:
        return self.change.commits[-1] if self.change.commits else None

    def pull_request(self) -> Payload:
        change, number = self.change, self.number
        title, _, body = (change.commits[0]["message"] if change.commits else "").partition("\n")
        url, web = f"{self.api}/pulls/{number}", f"{self.web}/pull/{number}"
        links = {
            "html": web,
            "issue": f"{self.api}/issues/{number}",
            "comments": f"{self.api}/issues/{number}/comments",
            "review_comments": f"{url}/comments",
            "review_comment": f"{self.api}/pulls/comments{{/number}}",
            "commits": f"{url}/commits",
            "statuses": f"{self.api}/statuses/{change.sha}",
        }
        additions, deletions = change.line_counts
        return {
            **self._conversation("PR", title, body.strip() or None),
            "url": url,
            "diff_url": f"{web}.diff",
            "patch_url": f"{web}.patch",
            **{f"{name}_url": link for name, link in links.items()},
            "_links": {name: {"href": link} for name, link in {"self": url, **links}.items()},
            **each_of("merged maintainer_can_modify", False),
            **each_of("merged_at merged_by auto_merge mergeable rebaseable", None),
            "mergeable_state": "unknown",
            "merge_commit_sha": change.merge or change.sha,
            "requested_reviewers": [],
            "requested_teams": [],
            "review_comments": 0,
            "head": self._side(short_name(change.ref), change.sha),
            "base": self._side(change.base_branch, change.base_sha),
            "commits": change.commit_count,
            "changed_files": len(change.files),
            "additions": additions,
            "deletions": deletions,
        }

    def _side(self, branch: str, sha: str) -> Payload:
        ends = {"user": self.user(self.owner), "repo": self.repository}
        return {"label": f"{self.owner}:{branch}", "ref": branch, "sha": sha, **ends}

    def _conversation(self, kind: str, title: str, body: str | None) -> Payload:
        """What issues and pull requests have in common."""
        return {
            **self._written(kind, body),
            "number": self.number,
            "title": title,
            "state": "open",
            "labels": [],
            "assignees": [],
            "comments": 0,
            **each_of("locked draft", False),
            **each_of("assignee milestone closed_at active_lock_reason", None),
        }

    def _written(self, kind: str, body: str | None) -> Payload:
        author = {"user": self.sender, "author_association": "MEMBER"}
        return {**ids(kind), "body": body, **author, **self.times}

    def _addressed(self, path: str, page: str) -> Payload:
        url = f"{self.api}/{path}"
        reactions = {"url": f"{url}/reactions", **each_of(_REACTIONS, 0)}
        return {"url": url, "html_url": f"{self.web}/{page}", "reactions": reactions}

    def issue(self) -> Payload:
        path = f"issues/{self.number}"
        return {
            **self._conversation("I", "", None),
            **self._addressed(path, path),
            **links_at(f"{self.api}/{path}", "labels{/name} comments events timeline"),
            "performed_via_github_app": None,
            "repository_url": self.api,
        }

    def issue_comment(self) -> Payload:
        return {
            **self._written("IC", ""),
            **self._addressed("issues/comments/1", f"issues/{self.number}#issuecomment-1"),
            "issue_url": f"{self.api}/issues/{self.number}",
            "performed_via_github_app": None,
        }

    def discussion_comment(self) -> Payload:
        page = f"discussions/{self.number}#discussioncomment-1"
        return {
            **self._written("DC", ""),
            **self._addressed("discussions/comments/1", page),
            "discussion_id": 1,
            "parent_id": None,
            "child_comment_count": 0,
            "repository_url": self.change.tree.name,
        }

    def review(self) -> Payload:
        state = {"state": "commented", "submitted_at": self.now}
        return self._written("PRR", None) | self._in_review("pullrequestreview-1") | state

    def review_comment(self) -> Payload:
        return {
            **self._written("PRRC", ""),
            **self._addressed("pulls/comments/1", ""),
            **self._in_review("discussion_r1", self=f"{self.api}/pulls/comments/1"),
            "path": next(iter(self.change.files), ""),
            "diff_hunk": "",
            "side": "RIGHT",
            "original_commit_id": self.change.sha,
            **each_of("pull_request_review_id position original_position line original_line", 1),
            **each_of("start_line original_start_line start_side", None),
        }

    def _in_review(self, anchor: str, /, **more_links: str) -> Payload:
        links = {
            "html": f"{self.web}/pull/{self.number}#{anchor}",
            "pull_request": f"{self.api}/pulls/{self.number}",
        }
        return {
            "commit_id": self.change.sha,
            **{f"{name}_url": link for name, link in links.items()},
            "_links": {name: {"href": link} for name, link in (links | more_links).items()},
        }

    def label(self) -> Payload:
        looks = {"color": "ededed", "default": False, "description": None}
        return {**ids("LA"), "name": "example", "url": f"{self.api}/labels/example", **looks}

    def milestone(self) -> Payload:
        return {
            **ids("MI"),
            "number": 1,
            "title": "example",
            "state": "open",
            "creator": self.sender,
            "url": f"{self.api}/milestones/1",
            "labels_url": f"{self.api}/milestones/1/labels",
            "html_url": f"{self.web}/milestone/1",
            **each_of("open_issues closed_issues", 0),
            **each_of("description due_on closed_at", None),
            **self.times,
        }

    def release(self) -> Payload:
        tag, url = short_name(self.change.ref), f"{self.api}/releases/1"
        uploads = url.replace("//api.github.com", "//uploads.github.com")
        return {
            **ids("RE"),
            **each_of("tag_name name", tag),
            "target_commitish": self.change.tree.default_branch,
            "author": self.sender,
            "body": "",
            "assets": [],
            **each_of("draft prerelease", False),
            **each_of("created_at published_at", self.now),
            "url": url,
            "assets_url": f"{url}/assets",
            "upload_url": f"{uploads}/assets{{?name,label}}",
            "html_url": f"{self.web}/releases/tag/{quote(tag)}",
            **{f"{kind}_url": f"{self.api}/{kind}/{quote(tag)}" for kind in ("tarball", "zipball")},
        }
