"""Gives an attempt what it may have: its job, its variables and its secrets."""

from collections.abc import Mapping

from msgspec import structs

from hotlap.planning.plan import RunPlan
from hotlap.runner.steps.contexts import granted_secrets
from hotlap.server.runs import Runs
from hotlap.server.settings import Repository, ServerSettings
from hotlap.source.pushes import PushHandling
from hotlap.source.working_tree import Address
from hotlap.store.records import REMOTE_SUFFIX
from hotlap.store.server.attempts import Attempt
from hotlap.store.server.workers import WorkerTable
from hotlap.worker.job_request import JobRequest


def job_request(runs: Runs, attempt: Attempt) -> JobRequest:
    """For the database's thread. Its refs are only those that the plan has fixed."""
    plan = runs.journal.plan(attempt.run)
    spec, environment, claim = runs.attempts.job_of(attempt.id)
    # Resolved here, so that a worker never holds one that a called workflow was not given.
    secrets = granted_secrets(spec, runs.secrets(plan))
    if environment and plan.gets_secrets:
        secrets = _overlaid(secrets, runs.vault.for_jobs(plan.source.name, environment))
    repository = runs.settings.repository_at(plan.source.identity)
    own_vars = repository.environment_vars.get(environment.lower(), {}) if repository else {}
    contexts = spec.contexts | {"vars": _overlaid(spec.contexts["vars"], own_vars)}
    job = structs.replace(spec.job, environment=None)  # The runner would call it unapplied.
    return JobRequest(
        attempt=attempt.id,
        run=attempt.run,
        spec=structs.replace(spec, grants=(), job=job, contexts=contexts),
        need=claim.need,
        source=plan.source,
        refs=plan.source.more_refs,
        trust=plan.trust,
        options=plan.options,
        secrets=secrets,
        cache_scopes=plan.cache_scopes,
        keep_seconds=repository.keep_failed_jobs if repository else runs.settings.keep_remote_jobs,
        resumes=runs.failure_to_resume(attempt.run, spec),
        from_step=plan.resumes_at or "",
        warm=_wants_layers(runs.settings, plan),
        fleet=WorkerTable(runs.database).fleet_id(),
        is_github_runner=plan.is_github_runner,
        pushes=_push_handling(repository),
    )


def _wants_layers(settings: ServerSettings, plan: RunPlan) -> bool | None:
    if plan.is_cold:
        return False
    repository = settings.repository_at(plan.source.identity.removesuffix(REMOTE_SUFFIX))
    if repository and repository.warm is not None:
        return repository.warm
    return settings.machine.warm or None


def _push_handling(repository: Repository | None) -> PushHandling:
    """A working tree that was sent here has no repository, and runs as it would at home."""
    if repository is None:
        return "record"
    return "send" if Address(repository.url, "").is_hosted else "refuse"


def _overlaid(general: Mapping[str, str], special: Mapping[str, str]) -> dict[str, str]:
    """Names ignore case."""
    replaced = {name.upper() for name in special}
    return {k: v for k, v in general.items() if k.upper() not in replaced} | dict(special)
