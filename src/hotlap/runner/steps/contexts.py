"""Builds the contexts that a step's expressions see, and the variables that its commands get."""

from collections.abc import Callable, Mapping
from typing import Any

from hotlap.common import job_settings
from hotlap.common.errors import HotlapError
from hotlap.engine.spec import JobSpec
from hotlap.expressions import CaseSensitive, Scope, Value, lookup, to_text
from hotlap.planning import platforms
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import Frame, SharedValues
from hotlap.sandbox.folder import JOB_DIR_VARIABLE
from hotlap.workflow.templates import render_texts


def _by_key(keys: str) -> dict[str, str]:
    return {key: f"GITHUB_{key.upper()}" for key in keys.split()}


_JOB_VARIABLES = _by_key(
    "actor actor_id api_url base_ref event_name event_path graphql_url head_ref job ref ref_name "
    "ref_protected ref_type repository repository_id repository_owner repository_owner_id "
    "retention_days run_attempt run_id run_number server_url sha triggering_actor workflow "
    "workflow_ref workflow_sha workspace"
)
_STEP_VARIABLES = _by_key(
    "action action_path action_ref action_repository "
    "artifacts artifacts_list env output path state step_summary"
)


def granted_secrets(spec: JobSpec, given: Mapping[str, str]) -> dict[str, str]:
    """A called workflow has only the secrets that were passed down to it, and the token."""
    token = {"GITHUB_TOKEN": lookup(given, "GITHUB_TOKEN") or ""}
    secrets = {**given, **token}
    for grant in spec.grants:
        github = grant.contexts["github"] | {"token": token["GITHUB_TOKEN"]}
        scope = Scope(grant.contexts).extended(secrets=secrets, github=github)
        secrets = token | render_texts(grant.secrets, scope)
    return secrets


def exported_env(frame: Frame) -> dict[str, str]:
    return {name: text for layer in frame.layers for name, text in layer.env.items()} | frame.env


def exported_path(frame: Frame) -> list[str]:
    return list(dict.fromkeys(folder for layer in reversed(frame.layers) for folder in layer.path))


def scope_of(job: RunningJob, frame: Frame, github: Mapping[str, str] | None = None) -> Scope:
    shared = _shared_values(job)
    contexts: dict[str, Any] = {
        **job.spec.contexts,
        "github": {**shared.github, **frame.github, **(github or {})},
        "runner": shared.runner,
        "job": job.context | {"status": job.status},
        "env": CaseSensitive(exported_env(frame)),
        "secrets": job.secrets,
        "steps": frame.steps,
    }
    if frame.inputs is not None:
        contexts["inputs"] = frame.inputs
        contexts["github"]["action_status"] = frame.status
    # Inside an action, success() and failure() are about the action's own steps.
    status = frame.status if frame.log else job.status
    return with_status(Scope(contexts, {"hashfiles": _hasher(job)}), status, job.status)


def with_status(scope: Scope, status: str, job_status: str) -> Scope:
    functions = {
        "always": lambda: True,
        "success": lambda: status == "success",
        "failure": lambda: status == "failure",
        "cancelled": lambda: job_status == "cancelled",
    }
    job = scope.contexts["job"] | {"status": job_status}
    return Scope({**scope.contexts, "job": job}, {**scope.functions, **functions})


def runner_variables(job: RunningJob, scope: Scope) -> dict[str, str]:
    """These come last: a workflow cannot override them."""
    github = scope.contexts["github"]
    own = {name: github[key] for key, name in _STEP_VARIABLES.items() if key in github}
    return _shared_values(job).variables | own


def input_variables(inputs: dict[str, str]) -> dict[str, str]:
    return {f"INPUT_{name.replace(' ', '_').upper()}": value for name, value in inputs.items()}


def _shared_values(job: RunningJob) -> SharedValues:
    """They hold paths, which change when a container starts or the job's folder is stacked."""
    if (place := (job.target, job.folder.work)) not in job.shared_values:
        github, runner = _github_context(job), _runner_context(job)
        variables = {
            **{name: to_text(github[key]) for key, name in _JOB_VARIABLES.items() if key in github},
            **{f"RUNNER_{key.upper()}": value for key, value in runner.items()},
            "GITHUB_ACTIONS": "true",
            JOB_DIR_VARIABLE: job.target.path(job.folder.job_dir),
            job_settings.VARIABLE: job.settings_json,
        }
        job.shared_values[place] = SharedValues(github, runner, variables)
    return job.shared_values[place]


def _github_context(job: RunningJob) -> dict[str, Any]:
    return {
        **job.github,
        "job": job.spec.job.id,
        "token": job.secrets["GITHUB_TOKEN"],
        "workspace": job.target.path(job.folder.workspace),
        "event_path": job.target.path(job.folder.event_file),
        "action_repository": "",
        "action_ref": "",
    }


def _runner_context(job: RunningJob) -> dict[str, str]:
    folder, path = job.folder, job.target.path
    return {
        "name": f"hotlap-{folder.slot.name}",
        "os": platforms.OS,
        "arch": platforms.ARCH,
        "environment": "self-hosted",
        "temp": path(folder.temp),
        "tool_cache": path(folder.tools),
        "workspace": path(folder.workspace).rpartition("/")[0],
        **({"debug": "1"} if job.debug else {}),
    }


def _hasher(job: RunningJob) -> Callable[..., str]:
    def hash_files(*arguments: Value) -> str:
        from hotlap.sandbox.inside.tasks import globs

        texts = [to_text(argument) for argument in arguments]
        follow_links = texts[0].lower() == "--follow-symbolic-links"
        workspace = job.folder.workspace
        patterns = [t.replace(job.target.path(workspace), str(workspace)) for t in texts]
        try:
            return globs.hash_files(patterns[follow_links:], str(workspace), follow_links)
        except (OSError, ValueError, RecursionError) as error:
            raise HotlapError(f"hashFiles failed: {error}") from None

    return hash_files
