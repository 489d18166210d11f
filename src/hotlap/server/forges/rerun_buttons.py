"""Honours the re-run buttons of the GitHub App's check runs. For the database's thread."""

from hotlap.common.errors import HotlapError
from hotlap.server.runs import Runs
from hotlap.server.vault import APP_ID
from hotlap.source.payloads import Payload, text_at
from hotlap.store.history import identity_of, list_run_attempts
from hotlap.store.server.statuses import runs_of_commit


def is_about_own_check(runs: Runs, repository: str, event: str, payload: Payload) -> bool:
    if event not in ("check_run", "check_suite"):
        return False
    own = runs.vault.get(repository, APP_ID).strip()
    return bool(own) and own in (text_at(payload, event, "app", key) for key in ("id", "client_id"))


def rerun_checks(runs: Runs, name: str, event: str, payload: Payload) -> str:
    """A check's button repeats what failed in its run, and the suite's all the commit's runs."""
    repository = runs.settings.repository(name)
    if event == "check_suite":
        wanted = runs_of_commit(runs.database, repository.name, text_at(payload, event, "head_sha"))
    else:
        number = text_at(payload, event, "external_id")
        wanted = [int(number)] if number.isdecimal() and len(number) < 19 else []
    by, outcomes = text_at(payload, "sender", "login"), []
    for run in wanted:
        if identity_of(runs.database, run) != repository.identity:
            continue
        latest = list_run_attempts(runs.database, run)[-1]
        failed = event == "check_run" and latest.conclusion != "success"
        try:
            outcomes.append(f"started run {runs.rerun(latest.id, by, failed=failed)}")
        except HotlapError as error:
            outcomes.append(str(error))
    return "; ".join(outcomes) or "its run is no longer kept"
