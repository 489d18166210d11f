"""What a job knows after a step, beside its files: kept with a layer, and put back from it."""

import json

import msgspec
from msgspec import Struct, structs

from hotlap.common.secret_placeholders import blanked, filled
from hotlap.runner.checkpoints.checkpoint import SavedMatcher, SavedPost, saved_matchers, saved_post
from hotlap.runner.checkpoints.resume import restore_matchers, restore_post
from hotlap.runner.steps import lifecycle
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import Exports, SaveCache, StepResult
from hotlap.workflow.model import Step


class _JobState(Struct, frozen=True):
    result: StepResult
    notes: list[str]  # that the step added to the summary
    exports: Exports  # This and the rest are of all the steps so far.
    posts: list[SavedPost]
    matchers: list[SavedMatcher]
    declared: dict[str, dict[str, str]]


def take_state(job: RunningJob, step: Step, notes: list[str], first_env: dict[str, str]) -> bytes:
    """`first_env` is what the workflow gave the job, and a later job has of its own."""
    exports, posts = job.frame.layers[0], job.posts
    env = {name: text for name, text in exports.env.items() if first_env.get(name) != text}
    state = _JobState(
        result=job.frame.results[step.id],
        notes=notes,
        exports=Exports(env, exports.path),
        posts=[saved_post(one, posts.states[key]) for key, one in posts.pending.items()],
        matchers=saved_matchers(job),
        declared=job.declared,
    )
    return json.dumps(blanked(state, _token(job))).encode()


def restore_state(
    job: RunningJob, step: Step, data: bytes, first_env: dict[str, str]
) -> StepResult:
    state = msgspec.convert(filled(json.loads(data), _token(job)), _JobState)
    lifecycle.record(job.frame, step, state.result)
    exports = job.frame.layers[0]
    exports.env, exports.path = first_env | state.exports.env, state.exports.path
    job.posts.pending.clear()
    for post in state.posts:
        restore_post(job, post, (*post.address, post.step.id)[0])
    job.log.matchers.clear()
    restore_matchers(job, state.matchers)
    job.declared = state.declared
    for note in state.notes:
        job.log.note(note)
    return state.result


async def mark_saved_caches(job: RunningJob) -> None:
    """The run that made a layer has since saved the caches that its steps did not find."""
    for address, post in job.posts.pending.items():
        if isinstance(post.work, SaveCache) and not post.work.was_hit:
            from hotlap.runner.actions.builtin.cache import is_saved

            work = structs.replace(post.work, was_hit=await is_saved(job.caches, post.work))
            job.posts.pending[address] = structs.replace(post, work=work)


def _token(job: RunningJob) -> dict[str, str]:
    return {"GITHUB_TOKEN": job.secrets["GITHUB_TOKEN"]}
