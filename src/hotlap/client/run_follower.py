"""Turns the progress that a server reports back into the events that a local run would give."""

from pathlib import Path

from hotlap import events
from hotlap.server.remote.messages import LogPosition, RunProgress
from hotlap.store.files.layout import run_folder
from hotlap.store.files.logs import JobLog
from hotlap.store.records import JobRecord, RunRecord


class RunFollower:
    def __init__(self, run: int, show: events.Emit, home: Path) -> None:
        """The logs are copied into `home`, from where the closing summary quotes them."""
        self.positions: dict[int, LogPosition] = {}
        self.result: RunRecord | None = None
        self._run = run
        self._show = show
        self._home = home
        self._shown: set[object] = set()
        run_folder(home, run).mkdir(parents=True)

    def take(self, progress: RunProgress) -> None:
        run = progress.run
        self._once("run", events.RunStarted(run.id, run.workflow, run.title))
        for job in run.jobs:
            self._once(
                job.number, events.JobQueued(run.id, job.number, job.id, job.name, job.matrix)
            )
        for number, reason in progress.waits:
            if not reason.startswith("starting"):
                waiting = events.JobWaiting(run.id, number, reason) if number else None
                self._once((number, reason), waiting or events.RunWaiting(run.id, reason))
        for job in run.jobs:
            self._take_job(job, progress)
        self.positions = progress.positions
        if run.conclusion and not progress.unread:
            self._show(events.RunFinished(run.id, run.conclusion, run.reason))
            self.result = run

    def _take_job(self, job: JobRecord, progress: RunProgress) -> None:
        key, is_read = (self._run, job.number), job.number not in progress.unread
        attempt, blocks = (job.number, job.started), progress.output.get(job.number, [])
        if job.started and self._once(attempt, events.JobStarted(*key)):
            JobLog(self._home, *key).delete()
        reached = max((step for step, _ in blocks), default=0)
        for step in (one for one in job.steps if is_read or one.number <= reached):
            if step.started:
                self._once((attempt, step.number), events.StepStarted(*key, step.number, step.name))
            self._output(
                job.number, step.number, [data for at, data in blocks if at == step.number]
            )
            if step.outcome and step.conclusion and (is_read or step.number < reached):
                end = events.StepFinished(
                    *key, step.number, step.name, step.outcome, step.conclusion
                )
                self._once((attempt, step.number, "end"), end)
        if job.conclusion and is_read:
            finished = events.JobFinished(*key, job.conclusion, job.reason, {}, job.tolerated)
            self._once((job.number, "end"), finished)

    def _output(self, job: int, step: int, blocks: list[bytes]) -> None:
        if data := b"".join(blocks):
            log = JobLog(self._home, self._run, job).writer()
            log.write(step, data)
            log.close()
            self._show(events.Output(self._run, job, step, data))

    def _once(self, key: object, event: events.RunEvent) -> bool:
        if key in self._shown:
            return False
        self._shown.add(key)
        self._show(event)
        return True
