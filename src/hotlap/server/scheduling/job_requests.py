"""Gives an attempt what it may have: its job, its secrets, and its run's storage."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec import structs

from hotlap.devices.leases.queue import LeaseTicket
from hotlap.engine.spec import JobSpec
from hotlap.planning.plan import JobRequest, RunPlan, RunSource, unpack
from hotlap.runner.steps.contexts import granted_secrets
from hotlap.server.settings import ServerSettings
from hotlap.server.vault import Vault
from hotlap.store.database import Database
from hotlap.store.server.attempts import Attempt
from hotlap.store.server.journal import Journal
from hotlap.worker.storage import LocalStorage

SENT_SECRETS = "the secrets of a working tree"


class JobRequests:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        vault: Vault,
        settings: ServerSettings,
        refs_of: Callable[[RunSource], Mapping[str, str]],
    ) -> None:
        self._database = database
        self._journal = journal
        self._vault = vault
        self._settings = settings
        self._refs_of = refs_of

    def order(self, attempt: Attempt) -> JobRequest:
        query = (
            "SELECT spec, environment, claim FROM attempts JOIN queue USING (run, job) "
            "WHERE attempts.id = ?"
        )
        packed, environment, claim = self._database.rows(query, attempt.id)[0]
        plan, spec = self._journal.plan(attempt.run), unpack(packed, JobSpec)
        # Resolved here, so that a worker never holds one that a called workflow was not given.
        secrets = granted_secrets(spec, run_secrets(plan, self._vault))
        if environment and plan.gets_secrets:
            secrets = _overlaid(secrets, self._vault.for_jobs(plan.source.name, environment))
        repository = self._settings.repository_at(plan.source.identity)
        own_vars = repository.environment_vars.get(environment.lower(), {}) if repository else {}
        contexts = spec.contexts | {"vars": _overlaid(spec.contexts["vars"], own_vars)}
        job = structs.replace(spec.job, environment=None)  # The runner would call it unapplied.
        return JobRequest(
            attempt=attempt.id,
            run=attempt.run,
            spec=structs.replace(spec, grants=(), job=job, contexts=contexts),
            need=msgspec.json.decode(claim, type=LeaseTicket).need,
            source=plan.source,
            refs=dict(self._refs_of(plan.source)),
            trust=plan.trust,
            options=plan.options,
            secrets=secrets,
        )

    def storage(self, attempt: Attempt) -> LocalStorage:
        plan = self._journal.plan(attempt.run)
        return LocalStorage(
            self._database,
            plan.source.identity,
            attempt.run,
            plan.cache_scopes,
            committed=plan.trust == "own",
        )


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
