"""Gives an attempt what it may have: its job, its secrets, and its run's storage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec import structs

from hotlap.planning.plan import RunPlan, RunSource
from hotlap.runner.steps.contexts import granted_secrets
from hotlap.server.settings import ServerSettings
from hotlap.server.vault import Vault
from hotlap.store.database import Database
from hotlap.store.server.attempts import Attempt, Attempts
from hotlap.store.server.journal import Journal
from hotlap.worker.attempts import JobRequest
from hotlap.worker.storage import LocalStorage

SENT_SECRETS = "the secrets of a working tree"


@dataclass
class JobRequests:
    """Its methods are for the database's thread."""

    database: Database
    journal: Journal
    attempts: Attempts
    vault: Vault
    settings: ServerSettings
    refs_of: Callable[[RunSource], Mapping[str, str]]

    def request(self, attempt: Attempt) -> JobRequest:
        plan = self.journal.plan(attempt.run)
        spec, environment, claim = self.attempts.job_of(attempt.id)
        # Resolved here, so that a worker never holds one that a called workflow was not given.
        secrets = granted_secrets(spec, run_secrets(plan, self.vault))
        if environment and plan.gets_secrets:
            secrets = _overlaid(secrets, self.vault.for_jobs(plan.source.name, environment))
        repository = self.settings.repository_at(plan.source.identity)
        own_vars = repository.environment_vars.get(environment.lower(), {}) if repository else {}
        contexts = spec.contexts | {"vars": _overlaid(spec.contexts["vars"], own_vars)}
        job = structs.replace(spec.job, environment=None)  # The runner would call it unapplied.
        return JobRequest(
            attempt=attempt.id,
            run=attempt.run,
            spec=structs.replace(spec, grants=(), job=job, contexts=contexts),
            need=claim.need,
            source=plan.source,
            refs=dict(self.refs_of(plan.source)),
            trust=plan.trust,
            options=plan.options,
            secrets=secrets,
        )

    def storage(self, attempt: Attempt) -> LocalStorage:
        return LocalStorage(self.database, attempt.run, self.journal.plan(attempt.run))


def _overlaid(general: Mapping[str, str], special: Mapping[str, str]) -> dict[str, str]:
    """Names ignore case."""
    replaced = {name.upper() for name in special}
    return {k: v for k, v in general.items() if k.upper() not in replaced} | dict(special)


def run_secrets(plan: RunPlan, vault: Vault) -> dict[str, str]:
    """A fork has none, and a working tree only those that came with it."""
    if plan.sealed_secrets:
        opened = vault.unseal(plan.sealed_secrets, SENT_SECRETS)
        return msgspec.json.decode(opened, type=dict[str, str])
    return vault.for_jobs(plan.source.name) if plan.gets_secrets else {}
