"""The payloads of events that are about something other than code, issues and releases."""

from collections.abc import Callable
from typing import Any

from hotlap.source.change import short_name
from hotlap.source.payload_objects import Payload, PayloadObjects, each_of, ids, links_at

_ENFORCED = """pull_request_reviews required_status_checks signature_requirement merge_queue
    linear_history_requirement allow_force_pushes allow_deletions required_deployments"""
_RULE_FLAGS = """dismiss_stale_reviews_on_push require_code_owner_review admin_enforced
    authorized_dismissal_actors_only ignore_approvals_from_contributors authorized_actors_only
    strict_required_status_checks_policy"""
_SUCCEEDED = {"status": "completed", "conclusion": "success"}
_FIXED: dict[str, Payload] = {
    "deployment": {"action": "created", "workflow": None, "workflow_run": None},
    "deployment_status": {"action": "created"},
    "page_build": {"id": 1},
}


class RareObjects(PayloadObjects):
    """Each is about the run's commit, and has gone well."""

    def fields(self) -> Payload:
        builders: dict[str, dict[str, Callable[[], Any]]] = {
            "workflow_run": {"workflow": self._workflow, "workflow_run": self._workflow_run},
            "check_suite": {"check_suite": self._check_suite},
            "check_run": {"check_run": self._check_run},
            "deployment": {"deployment": self._deployment},
            "deployment_status": {
                "deployment": self._deployment,
                "deployment_status": self._deployment_status,
            },
            "discussion": {"discussion": self._discussion},
            "discussion_comment": {
                "discussion": self._discussion,
                "comment": self.discussion_comment,
            },
            "branch_protection_rule": {"rule": self._rule},
            "registry_package": {"registry_package": self._package},
            "page_build": {"build": self._page_build},
            "gollum": {"pages": self._wiki_pages},
            "fork": {"forkee": self._fork},
        }
        event = self.change.event
        fixed = self._status() if event == "status" else _FIXED.get(event, {})
        return fixed | {key: build() for key, build in builders.get(event, {}).items()}

    @property
    def _head(self) -> Payload:
        return {"head_branch": short_name(self.change.ref), "head_sha": self.change.sha}

    def _workflow(self) -> Payload:
        page = f"{self.web}/actions/workflows/example.yml"
        return {
            **ids("W"),
            **self.times,
            "name": "example",
            "path": ".github/workflows/example.yml",
            "state": "active",
            "url": f"{self.api}/actions/workflows/1",
            "html_url": page,
            "badge_url": f"{page}/badge.svg",
        }

    def _workflow_run(self) -> Payload:
        """Its id is that of no run here, so that no other run's artifacts are taken for its own."""
        workflow, url = self._workflow(), f"{self.api}/actions/runs/0"
        return {
            **ids("WFR", 0),
            **self.times,
            **self._head,
            **_SUCCEEDED,
            **{key: workflow[key] for key in ("name", "path")},
            **each_of("run_number run_attempt workflow_id check_suite_id", 1),
            **each_of("actor triggering_actor", self.sender),
            **each_of("repository head_repository", self.repository),
            **links_at(url, "jobs logs artifacts cancel rerun"),
            "event": "push",
            "display_title": (self.head_commit or {}).get("message", "").partition("\n")[0],
            "head_commit": self.head_commit,
            "pull_requests": [],
            "run_started_at": self.now,
            "url": url,
            "html_url": f"{self.web}/actions/runs/0",
            "workflow_url": workflow["url"],
            "previous_attempt_url": None,
            "check_suite_node_id": "CS_1",
            "check_suite_url": f"{self.api}/check-suites/1",
        }

    def _app(self) -> Payload:
        names = each_of("name slug", "example") | {"description": "", "owner": self.sender}
        pages = each_of("html_url external_url", f"{self.change.tree.server_url}/apps/example")
        return {**ids("A"), **self.times, **names, **pages, "permissions": {}, "events": []}

    def _check_suite(self) -> Payload:
        url = f"{self.api}/check-suites/1"
        return {
            **ids("CS"),
            **self.times,
            **self._head,
            **_SUCCEEDED,
            "before": self.change.earlier_head,
            "after": self.change.sha,
            "head_commit": self.head_commit,
            "pull_requests": [],
            "app": self._app(),
            "latest_check_runs_count": 1,
            "url": url,
            "check_runs_url": f"{url}/check-runs",
        }

    def _check_run(self) -> Payload:
        url = f"{self.api}/check-runs/1"
        annotations = {"annotations_count": 0, **links_at(url, "annotations")}
        return {
            **ids("CR"),
            **_SUCCEEDED,
            **each_of("started_at completed_at", self.now),
            "name": "example",
            "head_sha": self.change.sha,
            "external_id": "",
            "output": each_of("title summary text", None) | annotations,
            "check_suite": self._check_suite(),
            "app": self._app(),
            "pull_requests": [],
            "url": url,
            "html_url": f"{self.web}/runs/1",
        }

    def _status(self) -> Payload:
        sha, head = self.change.sha, self.head_commit or {}
        url, tree = f"{self.api}/commits/{sha}", head.get("tree_id")
        date = {"date": head.get("timestamp")}
        unsigned = {"verified": False, "reason": "unsigned", **each_of("signature payload", None)}
        in_git = {
            **{role: head.get(role, {}) | date for role in ("author", "committer")},
            "message": head.get("message"),
            "tree": {"sha": tree, "url": f"{self.api}/git/trees/{tree}"},
            "url": f"{self.api}/git/commits/{sha}",
            "comment_count": 0,
            "verification": unsigned,
        }
        commit: Payload = {"sha": sha, "node_id": f"C_{sha}", "commit": in_git, "parents": []}
        commit |= {"url": url, "html_url": head.get("url"), **links_at(url, "comments")}
        branch = {"name": short_name(self.change.ref), "commit": {"sha": sha, "url": url}}
        return {
            **self.times,
            **each_of("target_url description avatar_url", None),
            "id": 1,
            "sha": sha,
            "name": self.change.tree.name,
            "context": "default",
            "state": "success",
            "commit": commit | each_of("author committer", self.sender),
            "branches": [branch | {"protected": False}],
        }

    def _deployment(self) -> Payload:
        url = f"{self.api}/deployments/1"
        return {
            **ids("DE"),
            **self.times,
            **each_of("environment original_environment", "production"),
            **each_of("description performed_via_github_app", None),
            "sha": self.change.sha,
            "ref": short_name(self.change.ref),
            "task": "deploy",
            "payload": {},
            "creator": self.sender,
            "url": url,
            "statuses_url": f"{url}/statuses",
            "repository_url": self.api,
        }

    def _deployment_status(self) -> Payload:
        url = f"{self.api}/deployments/1"
        return {
            **ids("DES"),
            **self.times,
            **each_of("description target_url", ""),
            "state": "success",
            "environment": "production",
            "creator": self.sender,
            "url": f"{url}/statuses/1",
            "deployment_url": url,
            "repository_url": self.api,
        }

    def _discussion(self) -> Payload:
        names = {"name": "General", "slug": "general", "emoji": "", "description": ""}
        category = {**ids("DIC"), **self.times, **names, "repository_id": 0, "is_answerable": True}
        return {
            **self._conversation("D", "", ""),
            **each_of("answer_html_url answer_chosen_at answer_chosen_by", None),
            "category": category,
            "html_url": f"{self.web}/discussions/{self.number}",
            "repository_url": self.api,
        }

    def _rule(self) -> Payload:
        return {
            **self.times,
            **{f"{name}_enforcement_level": "off" for name in _ENFORCED.split()},
            **each_of(_RULE_FLAGS, False),
            **each_of("repository_id required_approving_review_count", 0),
            **each_of("required_status_checks authorized_actor_names", []),
            "id": 1,
            "name": self.change.tree.default_branch,
            "required_conversation_resolution_level": "off",
        }

    def _package(self) -> Payload:
        """Without what depends on its kind, such as an image's manifest."""
        common = {"id": 1, **self.times, "description": "", "html_url": f"{self.web}/packages/1"}
        version = {
            **common,
            **each_of("version name", "1.0.0"),
            **each_of("summary manifest installation_command package_url", ""),
            **each_of("metadata package_files", []),
            "target_commitish": short_name(self.change.ref),
            "target_oid": self.change.sha,
        }
        return {
            **common,
            **each_of("ecosystem package_type", "CONTAINER"),
            "name": self.repository["name"],
            "namespace": self.owner,
            "owner": self.user(self.owner),
            "package_version": version,
            "registry": each_of("about_url name type url vendor", ""),
        }

    def _page_build(self) -> Payload:
        outcome = {"status": "built", "error": {"message": None}, "duration": 0}
        origin = {"pusher": self.sender, "commit": self.change.sha}
        return {**self.times, **outcome, **origin, "url": f"{self.api}/pages/builds/1"}

    def _wiki_pages(self) -> list[Payload]:
        edit = {"action": "edited", "summary": None, "sha": self.change.sha}
        return [{**each_of("page_name title", "Home"), **edit, "html_url": f"{self.web}/wiki/Home"}]

    def _fork(self) -> Payload:
        name = f"{self.change.actor}/{self.repository['name']}"
        return self.repository | {
            "full_name": name,
            "owner": self.sender,
            "fork": True,
            "public": True,
        }
