"""actions/checkout: a real clone of the working tree's snapshot, or of another repository."""

import asyncio
import contextlib
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from hotlap.common.errors import HotlapError, suggest
from hotlap.expressions import parse_number
from hotlap.runner.actions.builtin.clone import Clone
from hotlap.runner.actions.builtin.fork_guard import refuse_fork_code
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.github_api.tokens import for_other_hosts
from hotlap.runner.steps.state import CheckoutRecord
from hotlap.sandbox.ownership import reclaim_tree
from hotlap.sandbox.removal import remove_tree
from hotlap.source.snapshot import Snapshot, is_partial

# Nothing is needed for the last two: there is no progress to show, and the clone belongs to the
# job's user.
_INPUTS = """repository ref path fetch-depth fetch-tags submodules clean lfs filter token
    persist-credentials sparse-checkout sparse-checkout-cone-mode github-server-url
    allow-unsafe-pr-checkout show-progress set-safe-directory"""
_UNSUPPORTED = dict.fromkeys(
    ["ssh-key", "ssh-known-hosts", "ssh-strict", "ssh-user"], "git uses your own credentials"
)
_AS_ON_GITHUB = {"gc.auto": "0", "core.autocrlf": "false", "core.eol": "lf"}  # whatever the user's
_PARTIAL = (
    "Your repository is a partial clone, and may lack files that this checkout needs; "
    "`git fetch --refetch --no-filter` gets them."
)
_KEEPS_TAGS = (6, 0, 2)  # the release that stopped making a pushed tag a lightweight one
_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")


class _Revision(NamedTuple):
    """Either may be empty."""

    ref: str
    commit: str


async def checkout(step: ActionStep) -> None:
    inputs = step.inputs(_INPUTS, _UNSUPPORTED)
    inputs.added_in((3, 5, 3), "sparse-checkout")
    inputs.added_in((3, 6), "fetch-tags")
    inputs.added_in((4, 1), "filter")
    github, snapshot = step.github, step.snapshot
    repository = inputs.text("repository", github["repository"])
    if not re.fullmatch(r"[^/\s]+/[^/\s]+", repository):
        raise HotlapError(f"Invalid repository '{repository}'. Expected format owner/repo.")
    refuse_fork_code(inputs, github)
    server = inputs.text("github-server-url", github["server_url"]).rstrip("/")
    is_own = repository.lower() == github["repository"].lower()
    own = snapshot if is_own else None
    url = f"{server}/{repository}"
    folder, token = _folder(step, inputs), for_other_hosts(inputs.text("token", github["token"]))
    made = CheckoutRecord(os.path.relpath(folder, step.folder.workspace), "", server, token)
    if token:
        step.mask(made.login)
    clone = await Clone(step, folder, made.credentials, _depth(inputs)).with_settings_of_steps()
    if step.has_container:  # On GitHub the action runs there, with the right to what steps wrote.
        await reclaim_tree(step.folder, folder, only_roots=not inputs.is_true("clean", True))
    await _start(clone, inputs, url)
    source = Path(snapshot.origin).as_uri() if is_own else url
    if not is_own and step.machine.offline:
        raise HotlapError(f"{repository} cannot be checked out under --offline")
    ref = inputs.text("ref") or (github["ref"] if is_own else await clone.default_branch(source))
    # Without a ref it is the event's commit, wherever the branch has been pushed to since.
    wanted = _Revision(ref, github["sha"] if is_own and not inputs.text("ref") else "")
    wanted = _Revision("", ref) if _COMMIT.fullmatch(ref) else wanted
    # Git would follow every tag whose commit is borrowed.
    borrows = is_own and ref in (github["ref"], snapshot.sha) and not _follows_tags(inputs)
    async with clone.borrowing(snapshot if borrows else None) as borrower:
        await _fetch(borrower, inputs, source, wanted, own)
        await _switch(borrower, inputs, source, wanted)
    if lfs := inputs.is_true("lfs"):
        await clone.pull_large_files(own)
    if (mode := inputs.text("submodules").lower()) in ("true", "recursive"):
        await clone.update_submodules(own, recursive=mode == "recursive", lfs=lfs)
    commit, _, subject = (await clone.git("log", "-1", "--format=%H %s")).partition(" ")
    if persists := inputs.is_true("persist-credentials", True):
        clone.add_config(clone.settings)
    is_under_test = commit in (snapshot.sha, snapshot.head)
    step.checkouts[made.path] = structs.replace(
        made, commit=commit if is_under_test else "", token=token if persists else ""
    )
    if not inputs.is_before(4, 2):
        step.outputs |= {"commit": commit, "ref": wanted.ref}
    step.log.line(f"Checked out {repository} at {commit[:12]}: {subject}")


def _folder(step: ActionStep, inputs: ActionInputs) -> Path:
    workspace = step.folder.workspace
    folder = step.resolved(workspace / step.target.host_path(inputs.text("path")))
    if not folder.is_relative_to(workspace):
        raise HotlapError(f"Repository path '{folder}' is not under '{workspace}'")
    return folder


def _depth(inputs: ActionInputs) -> int:
    """0, for all history, also stands for what is not a positive number."""
    depth = parse_number(inputs.text("fetch-depth", "0" if inputs.is_before(2) else "1"))
    return int(depth) if 1 <= depth < math.inf else 0


def _follows_tags(inputs: ActionInputs) -> bool:
    """Earlier releases leave `fetch-tags` to git, which takes only those of the fetched commits."""
    return inputs.is_true("fetch-tags") and inputs.is_before(*_KEEPS_TAGS)


async def _start(clone: Clone, inputs: ActionInputs, url: str) -> None:
    """Keeps a clone of the same repository. Anything else in the folder is removed."""
    folder = clone.folder
    if (folder / ".git").is_dir() and await clone.try_git("config", "remote.origin.url") == url:
        with contextlib.suppress(HotlapError):
            await _reuse(clone, inputs.is_true("clean", True))
            return
    if folder.is_file():
        folder.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            await asyncio.to_thread(remove_tree, entry)
            if entry.exists():
                raise HotlapError(
                    f"Cannot remove {entry.name} from the checkout's folder. If a container wrote "
                    "it as root, an earlier step must remove it with `sudo rm -rf`."
                )
        else:
            entry.unlink()
    is_sha256 = len(clone.step.snapshot.sha) == 64
    await clone.git("init", "-q", *(["--object-format=sha256"] if is_sha256 else []))
    own = {key: clone.from_steps.get(key, value) for key, value in _AS_ON_GITHUB.items()}
    clone.add_config({"remote.origin.url": url, "remote.origin.fetch": Clone.BRANCHES, **own})


async def _reuse(clone: Clone, clean: bool) -> None:
    for lock in ("index.lock", "shallow.lock"):  # A killed git leaves them.
        (clone.folder / ".git" / lock).unlink(missing_ok=True)
    await clone.git("checkout", "-q", "--detach")
    if branches := await clone.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"):
        await clone.git("branch", "-qD", "--", *branches.split("\n"))
    if clean:
        await clone.git("clean", "-ffdxq")
        await clone.git("reset", "-q", "--hard")


async def _fetch(
    clone: Clone, inputs: ActionInputs, source: str, wanted: _Revision, snapshot: Snapshot | None
) -> None:
    # The snapshot is on this machine, so leaving objects out would only lose them.
    object_filter = "" if snapshot else inputs.text("filter")
    options = [f"--filter={object_filter}"] if object_filter else []
    options += [] if clone.depth and _follows_tags(inputs) else ["--no-tags"]
    remote, refspecs = source if snapshot else "origin", _refspecs(inputs, wanted)
    if inputs.is_true("fetch-tags") and not _follows_tags(inputs):
        refspecs.append(Clone.TAGS)
    try:
        if clone.depth == 0:
            await clone.fetch(remote, [Clone.BRANCHES, Clone.TAGS], options)
        await clone.fetch(remote, refspecs, options)
    except HotlapError as error:
        if snapshot and is_partial(snapshot):
            raise HotlapError(f"{_PARTIAL}\n{error}") from None
        # A shallow fetch of patterns that match nothing fails without a word.
        is_short = wanted.ref and not wanted.ref.startswith("refs/")
        if is_short and wanted.ref not in (names := await clone.branches_and_tags(source)):
            raise _not_found(wanted.ref, names) from None
        raise


def _refspecs(inputs: ActionInputs, wanted: _Revision) -> list[str]:
    ref, commit = wanted
    if not ref:
        return [commit]
    if not ref.startswith("refs/"):  # All that start with the name, since one may be missing.
        return [f"+{kind}{ref}*:{_local(kind)}{ref}*" for kind in ("refs/heads/", "refs/tags/")]
    by_name = ref.startswith("refs/tags/") and not inputs.is_before(*_KEEPS_TAGS)
    return [f"+{ref if by_name else commit or ref}:{_local(ref)}"]


def _local(ref: str) -> str:
    """The name that a clone has for a ref of its remote."""
    return re.sub(r"^refs/(heads|(?=pull/))", lambda m: f"refs/remotes/{m[1] and 'origin'}", ref)


async def _switch(clone: Clone, inputs: ActionInputs, source: str, wanted: _Revision) -> None:
    ref = wanted.ref and await _qualified(clone, source, wanted.ref)
    is_pushed_tag = wanted.commit and ref.startswith("refs/tags/")
    if is_pushed_tag and await clone.git("rev-parse", f"{ref}^{{commit}}") != wanted.commit:
        raise HotlapError(f"{ref} has been moved from {wanted.commit} since the run began")
    if sparse := inputs.lines("sparse-checkout"):
        cone = "--cone" if inputs.is_true("sparse-checkout-cone-mode", True) else "--no-cone"
        await clone.git("sparse-checkout", "init", cone)  # Git 2.34's `set` takes it for a path.
        await clone.git("sparse-checkout", "set", "--", *sparse)
    elif os.path.exists(clone.folder / ".git/info/sparse-checkout"):
        await clone.git("sparse-checkout", "disable")
    on_branch = ref.startswith("refs/heads/") and not inputs.is_before(2)
    head = ["-B", ref.removeprefix("refs/heads/")] if on_branch else ["--detach"]
    await clone.git("checkout", "-qf", *head, _local(ref) or wanted.commit, "--")


async def _qualified(clone: Clone, source: str, ref: str) -> str:
    """A branch comes before a tag of the same name."""
    if ref.startswith("refs/"):
        return ref
    for whole in (f"refs/heads/{ref}", f"refs/tags/{ref}"):
        if await clone.try_git("show-ref", "--verify", _local(whole)):
            return whole
    raise _not_found(ref, await clone.branches_and_tags(source))


def _not_found(ref: str, names: list[str]) -> HotlapError:
    hint = suggest(ref, names)
    return HotlapError(f"A branch or tag with the name '{ref}' could not be found{hint}")
