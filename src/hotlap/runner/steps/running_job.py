"""A job while its steps run: the parts that they share.

Only code that runs steps sees it whole. Containers, services and built-in actions get their parts.
"""

import json
from pathlib import Path
from typing import Any

from hotlap.common.job_settings import job_settings
from hotlap.engine.spec import JobSpec
from hotlap.planning.platforms import THIS_MACHINE, mapped_platform
from hotlap.runner.action_loader import ActionLoader
from hotlap.runner.environment import JobEnvironment
from hotlap.runner.github_api.job_api import JobApi
from hotlap.runner.resources import RunResources
from hotlap.runner.services.job_services import JobServices
from hotlap.runner.steps.state import (
    Address,
    CheckoutRecord,
    Exports,
    Frame,
    PostSteps,
    SharedValues,
    Status,
)
from hotlap.runner.storage import JobArtifacts, JobCaches
from hotlap.sandbox.target import ExecutionTarget
from hotlap.workflow.model import Step


class RunningJob:
    def __init__(
        self, spec: JobSpec, run: RunResources, secrets: dict[str, str], environment: JobEnvironment
    ) -> None:
        self.spec = spec
        self.run = run
        self.secrets = secrets
        self.environment = environment
        self.folder = environment.folder
        self.log = environment.log
        self.actions = ActionLoader(environment, run.overrides, run.snapshot)
        self.caches = JobCaches(run.storage, self.log.masker, spec)
        limit = environment.machine.max_artifacts_size
        self.artifacts = JobArtifacts(run.storage, self.log, run.merging_artifact, limit)
        self._services: JobServices | None = None
        self.api = (
            JobApi(spec, run, environment, self.services(), self.artifacts)
            if run.api_storage
            else None
        )
        self.github: dict[str, Any] = self.api.github if self.api else spec.contexts["github"]
        matrix, inputs = (spec.contexts.get(name) or {} for name in ("matrix", "inputs"))
        self.settings_json = json.dumps(job_settings(matrix, inputs))
        settings = (run.secrets, spec.contexts["vars"])
        self.debug = any(one.get("ACTIONS_STEP_DEBUG", "").lower() == "true" for one in settings)
        self.shared_values: dict[tuple[ExecutionTarget, Path], SharedValues] = {}
        # What its set-up and its steps change:
        self.target: ExecutionTarget = environment.host  # or its container
        self.context: dict[str, Any] = {}  # the `job` context, less its status
        self.frame = Frame((Exports(),), spec.workflow_origin)
        self.posts = PostSteps()
        self.checkouts: dict[str, CheckoutRecord] = {}  # by their paths
        # By the address of a composite action's step, the step in it that failed it.
        self.failed_inside: dict[Address, tuple[Step, Frame]] = {}
        self.has_failed_step = False  # under continue-on-error too, and inside an action
        self.declared: dict[str, dict[str, str]] = {}  # in GITHUB_ARTIFACTS, by name

    @property
    def status(self) -> Status:
        return "cancelled" if self.environment.interrupts.cancelled.done() else self.frame.status

    @property
    def platform_image(self) -> str:
        """What -P has put in place of its runner. Empty for this machine."""
        image = mapped_platform(self.spec.runs_on, self.environment.machine.platforms)
        return image if image and image != THIS_MACHINE else ""

    @property
    def has_container(self) -> bool:
        return self.target is not self.environment.host

    def innermost_failure(self, step: Step) -> tuple[Step, Frame]:
        """What failed one of the job's own steps: itself, or a step of a composite action."""
        frame = self.frame
        while inner := self.failed_inside.get((*frame.address, step.id)):
            step, frame = inner
        return step, frame

    def requests(self) -> list[tuple[str, str]]:
        """The method and path of each that it has made to its services and its API."""
        return self._services.requests() if self._services else []

    def services(self) -> JobServices:
        if self._services is None:
            ref = self.spec.contexts["github"]["ref"]
            self._services = JobServices(self.environment, self.caches, self.artifacts, ref)
        return self._services
