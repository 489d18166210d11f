"""What the engine's commands mean. A driver adds how their effects are kept and carried out."""

from abc import ABC, abstractmethod

from hotlap import events
from hotlap.common.masking import Masker, each_text
from hotlap.engine import messages
from hotlap.engine.spec import JobSpec
from hotlap.workflow.concurrency import Concurrency


class RunDriver(ABC):
    def __init__(self, run: int, masker: Masker) -> None:
        self.run = run
        self.masker = masker

    def obey(self, command: messages.Command) -> None:
        run, mask = self.run, self.masker.text
        match command:
            case messages.AnnounceJob(job, job_id, name, matrix, needs):
                matrix = each_text(matrix, mask)
                self.emit(events.JobQueued(run, job, job_id, mask(name), matrix, needs))
            case messages.StartJob(spec):
                if kept := self.earlier_result(spec):
                    self.tell(kept)
                elif self.is_killed():
                    self.tell(messages.JobEnded(spec.number, "cancelled"))
                else:
                    self.start_job(spec)
            case messages.CancelJob(job):
                self.cancel_job(job)
            case messages.ConcludeJob(job, conclusion, reason, outputs, tolerated):
                reason = mask(reason)
                self.emit(events.JobFinished(run, job, conclusion, reason, outputs, tolerated))
            case messages.RequestGroup(ticket, concurrency):
                self.request_group(ticket, concurrency)
            case messages.ReleaseGroup(ticket):
                self.release_group(ticket)
            case messages.ConcludeRun(conclusion, reason):
                self.conclude(conclusion, mask(reason))

    @abstractmethod
    def emit(self, event: events.RunEvent) -> None: ...

    @abstractmethod
    def tell(self, event: messages.Event) -> None:
        """Queues the event for the engine."""

    @abstractmethod
    def earlier_result(self, spec: JobSpec) -> messages.JobEnded | None:
        """For a job that a rerun need not repeat."""

    @abstractmethod
    def is_killed(self) -> bool:
        """Whether the run was cancelled twice, after which not even `always()` starts a job."""

    @abstractmethod
    def start_job(self, spec: JobSpec) -> None:
        """The engine must be told of one `JobEnded` for it."""

    @abstractmethod
    def cancel_job(self, job: int) -> None: ...

    @abstractmethod
    def request_group(self, ticket: int, concurrency: Concurrency) -> None:
        """The engine must be told when the ticket is granted, and when it is revoked."""

    @abstractmethod
    def release_group(self, ticket: int) -> None: ...

    @abstractmethod
    def conclude(self, conclusion: events.Conclusion, reason: str) -> None: ...
