"""actions/checkout: a real clone of the working tree's snapshot, or of another repository."""

import asyncio
import os
import re
from pathlib import Path

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.builtin.clone import Clone
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.steps.state import CheckoutRecord
from hotlap.sandbox.removal import remove_tree
from hotlap.source.snapshot import Snapshot, is_partial

# Nothing is needed for the last three: there is no progress to show, the clone belongs to the
# job's user, and no pull request comes from a fork.
_INPUTS = """repository ref path fetch-depth fetch-tags submodules clean lfs filter token
    persist-credentials sparse-checkout sparse-checkout-cone-mode github-server-url
    show-progress set-safe-directory allow-unsafe-pr-checkout"""
_UNSUPPORTED = dict.fromkeys(
    ["ssh-key", "ssh-known-hosts", "ssh-strict", "ssh-user"], "git uses your own credentials"
)
_AS_ON_GITHUB = {"gc.auto": "0", "core.autocrlf": "false", "core.eol": "lf"}  # whatever the user's
_PARTIAL = (
    "Your repository is a partial clone, and may lack files that this checkout needs; "
    "`git fetch --refetch --no-filter` gets them."
)
_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")


async def checkout(step: ActionStep) -> None:
    inputs = step.inputs(_INPUTS, _UNSUPPORTED)
    github, snapshot = step.github, step.snapshot
    repository = inputs.text("repository", github["repository"])
    if not re.fullmatch(r"[^/\s]+/[^/\s]+", repository):
        raise HotlapError(f"Invalid repository '{repository}'. Expected format owner/repo.")
    server = inputs.text("github-server-url", github["server_url"]).rstrip("/")
    is_own = repository.lower() == github["repository"].lower()
    url = f"{server}/{repository}"
    folder, token = _folder(step, inputs), inputs.text("token", github["token"])
    made = CheckoutRecord(os.path.relpath(folder, step.folder.workspace), "", server, token)
    if token:
        step.mask(made.login)
    clone = Clone(step, folder, made.credentials, int(max(inputs.number("fetch-depth", 1), 0)))
    await _start(clone, inputs, url)
    source = Path(snapshot.origin).as_uri() if is_own else url
    if not is_own and step.machine.offline:
        raise HotlapError(f"{repository} cannot be checked out under --offline")
    ref = inputs.text("ref") or (github["ref"] if is_own else await clone.default_branch(source))
    is_runs_commit = is_own and ref in (github["ref"], snapshot.sha)
    async with clone.borrowing(snapshot if is_runs_commit else None) as borrower:
        await _fetch_and_switch(borrower, inputs, source, ref, snapshot if is_own else None)
    if inputs.is_true("lfs"):
        local = ["-c", f"lfs.url={Path(snapshot.git_dir).absolute().as_uri()}"]
        await clone.git(*(local if is_own and snapshot.git_dir else []), "lfs", "pull")
    if (mode := inputs.text("submodules").lower()) in ("true", "recursive"):
        await clone.update_submodules(snapshot if is_own else None, mode == "recursive")
    commit, _, subject = (await clone.git("log", "-1", "--format=%H %s")).partition(" ")
    if persists := inputs.is_true("persist-credentials", True):
        clone.add_config(clone.settings)
    step.checkouts[made.path] = structs.replace(
        made, commit=commit if commit == snapshot.sha else "", token=token if persists else ""
    )
    step.outputs |= {"commit": commit, "ref": "" if _COMMIT.fullmatch(ref) else ref}
    step.log.line(f"Checked out {repository} at {commit[:12]}: {subject}")


def _folder(step: ActionStep, inputs: ActionInputs) -> Path:
    workspace = step.folder.workspace
    folder = (workspace / step.target.host_path(inputs.text("path"))).resolve()
    if not folder.is_relative_to(workspace):
        raise HotlapError(f"Repository path '{folder}' is not under '{workspace}'")
    return folder


async def _start(clone: Clone, inputs: ActionInputs, url: str) -> None:
    """Keeps a clone of the same repository. Anything else in the folder is removed."""
    folder = clone.folder
    if (folder / ".git").is_dir() and await clone.try_git("config", "remote.origin.url") == url:
        if inputs.is_true("clean", True):
            await clone.git("clean", "-ffdxq")
            await clone.try_git("reset", "-q", "--hard")
        return
    folder.mkdir(parents=True, exist_ok=True)
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            await asyncio.to_thread(remove_tree, entry)
        else:
            entry.unlink()
    is_sha256 = len(clone.step.snapshot.sha) == 64
    await clone.git("init", "-q", *(["--object-format=sha256"] if is_sha256 else []))
    clone.add_config(
        {"remote.origin.url": url, "remote.origin.fetch": Clone.BRANCHES, **_AS_ON_GITHUB}
    )


async def _fetch_and_switch(
    clone: Clone, inputs: ActionInputs, source: str, ref: str, snapshot: Snapshot | None
) -> None:
    sparse = inputs.lines("sparse-checkout")
    # The snapshot is on this machine, so leaving objects out would only lose them.
    object_filter = "" if snapshot else inputs.text("filter")
    options = [f"--filter={object_filter}"] if object_filter else []
    whole = ref if _COMMIT.fullmatch(ref) else await clone.qualify(source, ref)
    local = re.sub(r"^refs/(heads|(?=pull/))", lambda m: f"refs/remotes/{m[1] and 'origin'}", whole)
    refspecs = [whole if _COMMIT.fullmatch(ref) else f"+{whole}:{local}"]
    refspecs += [Clone.BRANCHES] if clone.depth == 0 else []
    refspecs += [Clone.TAGS] if clone.depth == 0 or inputs.is_true("fetch-tags") else []
    try:
        await clone.fetch(source if snapshot else "origin", refspecs, options)
    except HotlapError as error:
        if snapshot and is_partial(snapshot):
            raise HotlapError(f"{_PARTIAL}\n{error}") from None
        raise
    if sparse:
        cone = "--cone" if inputs.is_true("sparse-checkout-cone-mode", True) else "--no-cone"
        await clone.git("sparse-checkout", "set", cone, "--", *sparse)
    elif os.path.exists(clone.folder / ".git/info/sparse-checkout"):
        await clone.git("sparse-checkout", "disable")
    branch = whole.removeprefix("refs/heads/")
    head = ["-B", branch] if branch != whole else ["--detach"]
    await clone.git("checkout", "-qf", *head, local)
