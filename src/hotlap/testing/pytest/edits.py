"""What a pull request, a push or a branch has changed: its files, and the tests that it edited."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.common.text import read_json_object
from hotlap.source.git import git, git_environment, null_separated
from hotlap.source.working_tree import WorkingTree
from hotlap.testing.history.durations import file_of


class _Base(NamedTuple):
    repository: Path  # one that has it
    commit: str
    changed: set[Path]  # since then


def changed_files(env: Mapping[str, str], tree: WorkingTree | None = None) -> set[Path]:
    """Since the base of the CI event, or of the branch. They only set an order, so none may do."""
    with contextlib.suppress(HotlapError), _base(tree or WorkingTree.find(Path()), env) as base:
        return base.changed
    return set()


def edited_tests(tests: Iterable[str], root: Path, env: Mapping[str, str]) -> set[str]:
    """Those whose functions are new or differ from the base's, with their decorators."""
    from hotlap.testing.affected.outline import outline_of

    tree, edited = WorkingTree.find(Path.cwd()), set()
    by_file: dict[Path, list[str]] = {}
    for test in tests:
        by_file.setdefault(root.resolve() / file_of(test), []).append(test)
    with _base(tree, env) as base:
        for file in base.changed.intersection(by_file):
            sources = _source_at(base, file.relative_to(tree.root)), file.read_bytes()
            then, now = (outline_of(source, file.name) for source in sources)
            for test in by_file[file]:
                name = ".".join(test.partition("[")[0].split("::")[1:])
                old, new = (one and one.functions.get(name) for one in (then, now))
                if new:
                    is_edited = not old or old.digest != new.digest
                else:  # It is inherited, made by other code, or no function at all.
                    is_edited = not (then and now) or then.skeleton != now.skeleton
                if is_edited:
                    edited.add(test)
    return edited


def _source_at(base: _Base, path: Path) -> bytes:
    """Empty for a file that is new."""
    command = ["git", "-C", str(base.repository), "cat-file", "blob", f"{base.commit}:{path}"]
    return bytes(run_within(DISK_WORK_SECONDS, command, env=git_environment()).stdout)


@contextlib.contextmanager
def _base(tree: WorkingTree, env: Mapping[str, str]) -> Iterator[_Base]:
    if not tree.git_dir:
        raise HotlapError(f"{tree.root} is no git repository")
    base = _base_of_event(env)
    if not base or tree.git("rev-parse", "-q", "--verify", f"{base}^0", check=False):
        commit = tree.merge_base(base or tree.tip_of(tree.default_branch)) or base or "HEAD"
        yield _Base(tree.root, commit, {tree.root / name for name in tree.changed_since(commit)})
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield _fetched(tree, base, Path(scratch))


def _base_of_event(env: Mapping[str, str]) -> str:
    if not env.get("GITHUB_EVENT_PATH"):
        return ""
    match read_json_object(Path(env["GITHUB_EVENT_PATH"])):
        case {"pull_request": {"base": {"sha": str(sha)}}} | {"before": str(sha)} if sha.strip("0"):
            return sha if sha.isalnum() else ""
        case {"merge_group": {"base_sha": str(sha)}} if sha.isalnum():
            return sha
        case {"repository": {"default_branch": str(branch)}}:
            return f"refs/remotes/origin/{branch}"
    return ""


def _fetched(tree: WorkingTree, base: str, scratch: Path) -> _Base:
    """A shallow checkout lacks the base. In a job of Hotlap's, its origin is on this machine."""
    origin = tree.git("ls-remote", "--get-url", "origin")
    if not origin.startswith(("/", "file://")):
        raise HotlapError(f"this checkout lacks the base, {base}; check out with `fetch-depth: 0`")
    git(scratch, "init", "-q", "--bare", "--template=")
    wanted = base.replace("refs/remotes/origin/", "refs/heads/")
    git(scratch, "fetch", "-q", "--depth=1", "--filter=blob:none", "--", origin, wanted)
    (scratch / "objects/info/alternates").write_text(f"{tree.common_dir}/objects\n")
    commit = git(scratch, "rev-parse", "FETCH_HEAD")
    trees = (commit, tree.git("rev-parse", "HEAD^{tree}"))
    names = null_separated(git(scratch, "diff-tree", "-r", "-z", "--name-only", *trees))
    return _Base(scratch, commit, {tree.root / name for name in names})
