"""Makes the `workflow_run` events of the server's own runs."""

from hotlap import events
from hotlap.planning.plan import RunPlan
from hotlap.source.change import PULL_REQUEST_EVENTS
from hotlap.source.payloads import Payload, text_at
from hotlap.store.server.deliveries import Delivery, Inbox
from hotlap.store.server.journal import Journal

_MAX_DEPTH = 3  # GitHub's


class WorkflowRunEvents:
    def __init__(self, inbox: Inbox, journal: Journal, url: str) -> None:
        self._journal = journal
        self._inbox = inbox
        self._url = url

    def __call__(self, plan: RunPlan, event: events.RunEvent) -> None:
        if plan.trust == "remote" or plan.depth >= _MAX_DEPTH or plan.mistakes:
            return
        # What follows has the secrets, so a fork sets nothing off before it is approved.
        if self._journal.needs_approval(event.run):
            return
        match event:
            case events.RunStarted() | events.RunWaiting() if plan.github["run_attempt"] == "1":
                self._deliver(plan, event.run, "requested", "queued")
            case events.JobQueued(job=1):
                self._deliver(plan, event.run, "in_progress", "in_progress")
            case events.RunFinished():
                self._deliver(plan, event.run, "completed", "completed", event.conclusion)

    def _deliver(
        self, plan: RunPlan, run: int, action: str, status: str, conclusion: str | None = None
    ) -> None:
        state = {"status": status, "conclusion": conclusion, "html_url": f"{self._url}/runs/{run}"}
        payload = {
            "action": action,
            "workflow": {"name": plan.workflow.name, "path": plan.workflow.path},
            "workflow_run": {"id": run} | _described(plan) | state,
            "sender": {"login": plan.github["actor"]},
        }
        delivery = Delivery("workflow_run", payload, depth=plan.depth + 1)
        self._inbox.add(plan.source.name, f"run {run} {action}", delivery)


def _described(plan: RunPlan) -> Payload:
    github, payload = plan.github, plan.github["event"]
    pull = payload.get("pull_request") if github["event_name"] in PULL_REQUEST_EVENTS else None
    home = text_at(pull, "head", "repo", "full_name") if pull else plan.source.name
    if plan.trust == "fork" and home.lower() == plan.source.name.lower():
        home = ""  # Workflows compare it with their own name, to tell whose code it is.
    listed = [pull] if pull and plan.trust == "own" else []  # GitHub lists none for a fork.
    return {
        "name": plan.workflow.name,
        "path": plan.workflow.path,
        "event": github["event_name"],
        "run_number": int(github["run_number"]),
        "run_attempt": int(github["run_attempt"]),
        "head_branch": text_at(pull, "head", "ref") or github["ref_name"],
        "head_sha": plan.status_sha,
        "head_commit": payload.get("head_commit"),
        "head_repository": {"full_name": home},
        "repository": {"full_name": plan.source.name},
        "actor": {"login": github["actor"]},
        "triggering_actor": {"login": github["triggering_actor"]},
        "pull_requests": [{key: one[key] for key in ("number", "head", "base")} for one in listed],
    }
