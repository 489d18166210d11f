"""Gets a job ready for its first step."""

from collections.abc import Mapping, Sequence

from hotlap.engine.spec import JobSpec
from hotlap.expressions import CaseSensitive, Scope
from hotlap.runner.actions.dispatch import PreStep, pre_steps
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.steps import contexts
from hotlap.runner.steps.running_job import RunningJob
from hotlap.workflow.model import Step
from hotlap.workflow.templates import render_texts


async def set_up(job: RunningJob, log: StepLog, steps: Sequence[Step]) -> list[PreStep]:
    """Gives the pre steps of the actions that these steps use."""
    spec = job.spec
    job.context |= _workflow_identity(job)
    scope = contexts.scope_of(job, job.frame)
    env, job.frame.defaults = env_and_defaults(spec, job.run.env, scope)
    job.frame.layers[0].env |= env
    scope = contexts.scope_of(job, job.frame)
    if spec.job.environment:
        job.log.note("its environment's protection rules, secrets and variables were not applied")
    if spec.job.snapshot:
        job.log.note("no runner image was made for its snapshot")
    await _start_containers(job, scope, log)
    return await pre_steps(job, job.frame, steps)


def env_and_defaults(
    spec: JobSpec, given: Mapping[str, str], scope: Scope
) -> tuple[dict[str, str], dict[str, str]]:
    env = render_texts(spec.workflow_env, scope) | render_texts(spec.job.env, scope)
    env |= given
    scope = scope.extended(env=CaseSensitive(env))
    return env, render_texts(spec.workflow_defaults, scope) | render_texts(spec.job.defaults, scope)


async def _start_containers(job: RunningJob, scope: Scope, log: StepLog) -> None:
    if not (job.spec.job.container or job.spec.job.services or job.platform_image):
        return
    from hotlap.runner.containers import startup
    from hotlap.runner.containers.client import DockerClient

    own, services = startup.read_definitions(job.spec.job.container, job.spec.job.services, scope)
    if not own.image and job.platform_image:
        own = startup.ContainerDefinition(job.platform_image)
    if own.image or services:
        login = (job.github["actor"], job.secrets["GITHUB_TOKEN"])
        docker = await DockerClient.connect(job.environment, job.run.snapshot)
        container, context = await startup.start_containers(docker, own, services, login, log)
        job.target = container or job.target
        job.context |= context


def _workflow_identity(job: RunningJob) -> dict[str, object]:
    """The file that defines the job, which for a called workflow is not the run's."""
    origin, github, path = job.spec.workflow_origin, job.github, job.spec.workflow_path
    repository = origin.repository if origin else github["repository"]
    return {
        "check_run_id": job.spec.number,
        "workflow_file_path": path,
        "workflow_ref": f"{repository}/{path}@{origin.ref if origin else github['ref']}",
        "workflow_repository": repository,
        "workflow_sha": origin.sha if origin else github["sha"],
    }
