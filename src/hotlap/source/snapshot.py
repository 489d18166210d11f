"""Publishes the working tree as a commit in a bare repository that stands in for GitHub's."""

import os
import re
import shutil
import string
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from hotlap.source.git import (
    GitError,
    commit_merge,
    config_section,
    git,
    null_separated,
    own_authorship,
)
from hotlap.source.large_files import LargeFiles
from hotlap.source.pushes import PushHandling, guard_snapshot, past_the_snapshot
from hotlap.source.working_tree import WorkingTree

_MESSAGE = "Uncommitted changes"
_NO_SIDE_EFFECTS = ("-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null")


class Snapshot(Struct, frozen=True):
    sha: str
    origin: str  # the bare repository; it borrows the user's objects, and holds only new ones
    git_dir: str = ""  # the user's, for its LFS files
    submodules: dict[str, "Snapshot"] = {}
    head: str = ""  # if `sha` is a pull request's merge commit, the commit that it merges


def take_snapshot(
    tree: WorkingTree, origin: Path, private: Collection[Path] = (), large: LargeFiles | None = None
) -> Snapshot:
    """`private` files are left out, unless git tracks them."""
    _make_bare_repository(tree, origin)
    submodules = {}
    for number, (path, submodule) in enumerate(tree.submodules().items()):
        submodules[path] = inner = take_snapshot(
            submodule, origin / f"submodule-{number}.git", large=large
        )
        publish(submodule, inner, [submodule.ref])
    status = tree.status
    hidden = {str(f.relative_to(tree.root)) for f in private if f.is_relative_to(tree.root)}
    # Status shows a repository that merely lies in the tree as a folder. It would not be pushed.
    left_out = {path for path in status.untracked if path in hidden or path.endswith("/")}
    clean = status.head and not status.changed and left_out.issuperset(status.untracked)
    sha = (
        status.head
        if clean
        else _commit(tree, origin, submodules, left_out if tree.git_dir else hidden, large)
    )
    return Snapshot(sha, str(origin), str(tree.common_dir or ""), submodules)


def merged_into(base: str, snapshot: Snapshot) -> Snapshot:
    """The same files, as a pull request's merge commit. `base` is where the branch began."""
    if base in ("", snapshot.sha):
        return snapshot
    merge = commit_merge(Path(snapshot.origin), base, snapshot.sha, f"{snapshot.sha}^{{tree}}")
    return structs.replace(snapshot, sha=merge, head=snapshot.sha)


def base_of(snapshot: Snapshot) -> str:
    """What it was merged into. Empty if it is no merge."""
    return snapshot.head and _ask(snapshot, "rev-parse", f"{snapshot.sha}^1")


def publish(
    tree: WorkingTree, snapshot: Snapshot, pushed: Sequence[str], heads: Collection[str] = ()
) -> None:
    """Gives the origin GitHub's refs, with `heads` at the snapshot's head and `pushed` at itself.

    A plain clone gets the first of those, where GitHub's would give the default branch.
    """
    tracked = f"refs/remotes/{tree.remote}/"
    local = {name: sha for name, sha in tree.refs.items() if not name.startswith("refs/remotes/")}
    remote = {
        "refs/heads/" + name.removeprefix(tracked): sha
        for name, sha in tree.refs.items()
        if name.startswith(tracked)
    }
    new = dict.fromkeys(heads, snapshot.head or snapshot.sha)
    new |= {name: _pushed_object(tree, snapshot, name) for name in pushed}
    refs = _compatible(new, remote, local, {f"refs/heads/{tree.default_branch}": snapshot.sha})
    lines = [f"{sha} {name}\n" for name, sha in refs.items()]
    origin = Path(snapshot.origin)
    (origin / "packed-refs").write_bytes(os.fsencode("".join(lines)))
    first = next(iter(new))
    head = f"ref: {first}" if first.startswith("refs/heads/") else snapshot.sha
    (origin / "HEAD").write_bytes(os.fsencode(f"{head}\n"))


def _compatible(*layers: Mapping[str, str]) -> dict[str, str]:
    """Git cannot hold both `fix` and `fix/typo`. Of two that clash, the earlier layer's stays."""
    refs: dict[str, str] = {}
    taken: set[str] = set()  # as a ref, or as a folder of refs
    for name, sha in (entry for layer in layers for entry in layer.items()):
        folders = [name.rsplit("/", up)[0] for up in range(1, name.count("/"))]
        if name not in taken and refs.keys().isdisjoint(folders) and not sha.startswith("refs/"):
            refs[name] = sha
            taken.update((name, *folders))
    return refs


def _pushed_object(tree: WorkingTree, snapshot: Snapshot, ref: str) -> str:
    """An annotated tag stays one. If it is of another commit, the snapshot gets a copy of it."""
    tag = tree.refs.get(ref) if ref.startswith("refs/tags/") else None
    if not tag or _ask(snapshot, "cat-file", "-t", tag) != "tag":
        return snapshot.sha
    target, _, rest = _ask(snapshot, "cat-file", "tag", tag).split("\n", 2)
    if target == f"object {snapshot.sha}":
        return tag
    unsigned = re.split(r"(?m)^-----BEGIN \w+ SIGNATURE-----$", f"{rest}\n")[0]
    copy = Path(snapshot.origin, "pushed-tag")
    copy.write_bytes(os.fsencode(f"object {snapshot.sha}\ntype commit\n{unsigned}"))
    return _ask(snapshot, "hash-object", "-w", "-t", "tag", "--literally", str(copy))


def write_redirects(tree: WorkingTree, snapshot: Snapshot, pushes: PushHandling = "record") -> Path:
    """A file for git's `include.path` that makes the repository's own URL lead to its snapshot."""
    web = f"{tree.server_url}/{tree.name}"
    host = tree.server_url.partition("://")[2]
    urls = {web, web.lower(), f"git@{host}:{tree.name}", f"ssh://git@{host}/{tree.name}"}
    rules = []
    for url in sorted(urls):
        rules += [(Path(snapshot.origin).as_uri(), url + ending) for ending in ("", ".git")]
        # A rule matches any URL that it starts, so these longer ones protect owner/repo-other.
        others = (url + letter for letter in string.ascii_letters + string.digits + "-_.")
        rules += [(_rewritten(other, tree), other) for other in others]
    path = Path(snapshot.origin, "redirects")
    sections = (config_section(f"url.{to}.insteadOf", url) for to, url in rules)
    past = past_the_snapshot(sorted(urls)) if pushes == "send" else ""
    path.write_bytes(os.fsencode("".join(sections) + past))
    guard_snapshot(Path(snapshot.origin), pushes)
    return path


def _rewritten(url: str, tree: WorkingTree) -> str:
    """Where the user's own `insteadOf` rules send a URL."""
    rules = [(start, target) for target, start in tree.url_rules if url.startswith(start)]
    start, target = max(rules, key=lambda rule: len(rule[0]), default=("", ""))
    return target + url.removeprefix(start)


def link_snapshot(snapshot: Snapshot, origin: Path) -> Snapshot:
    """The same snapshot in a second repository, which shares the files of its objects."""
    for folder, _, names in os.walk(snapshot.origin):
        target = origin / os.path.relpath(folder, snapshot.origin)
        target.mkdir(parents=True, exist_ok=True)
        # Git never changes an object's file. The redirects may hold a login of the user's.
        place = os.link if re.search(r"/objects/(..|pack)$", folder) else shutil.copyfile
        for name in set(names) - {"index", "redirects"}:
            place(os.path.join(folder, name), target / name)
    return _moved(snapshot, snapshot.origin, origin)


def has_same_files(one: Snapshot, other: Snapshot) -> bool:
    ours, theirs = (_ask(each, "rev-parse", f"{each.sha}^{{tree}}") for each in (one, other))
    return ours == theirs


def tracked_paths(snapshot: Snapshot) -> list[str]:
    """Of its files and links, but not of its submodules."""
    entries = null_separated(_ask(snapshot, "ls-tree", "-rz", snapshot.sha))
    return [entry.partition("\t")[2] for entry in entries if not entry.startswith("160000")]


def is_shallow(snapshot: Snapshot) -> bool:
    return os.path.exists(f"{snapshot.origin}/shallow")


def is_partial(snapshot: Snapshot) -> bool:
    """Whether the user's repository was cloned with --filter, and so may lack objects."""
    return bool(snapshot.git_dir) and any(Path(snapshot.git_dir).glob("objects/pack/*.promisor"))


def is_whole(snapshot: Snapshot) -> bool:
    """The user's repository may have let go of the objects that the snapshot borrows."""
    try:
        _ask(snapshot, "rev-list", "--objects", "--quiet", "--no-walk", snapshot.sha)
    except GitError:
        return False
    return True


def _ask(snapshot: Snapshot, *query: str) -> str:
    return git(Path(snapshot.origin), *query, env={"GIT_DIR": snapshot.origin})


def _moved(snapshot: Snapshot, old: str, new: Path) -> Snapshot:
    submodules = {path: _moved(inner, old, new) for path, inner in snapshot.submodules.items()}
    origin = new / os.path.relpath(snapshot.origin, old)
    return structs.replace(snapshot, origin=str(origin), submodules=submodules)


def _make_bare_repository(tree: WorkingTree, origin: Path) -> None:
    for folder in ("objects/info", "refs"):
        (origin / folder).mkdir(parents=True)
    (origin / "HEAD").write_text("ref: refs/heads/main\n")
    (origin / "config").write_text(
        "[core]\nrepositoryformatversion = 1\nbare = true\nhooksPath = hooks\n"
        f"[extensions]\nobjectformat = {tree.config.get('extensions.objectformat', 'sha1')}\n"
        "[uploadpack]\nallowAnySHA1InWant = true\nallowFilter = true\n"
        "[pack]\ncompression = 1\nwindow = 0\n" + _large_file_storage(tree)
    )
    if tree.common_dir:
        (origin / "objects/info/alternates").write_bytes(bytes(tree.common_dir / "objects") + b"\n")
        if (tree.common_dir / "shallow").exists():
            (origin / "shallow").write_bytes((tree.common_dir / "shallow").read_bytes())


def _large_file_storage(tree: WorkingTree) -> str:
    """The setting with which `git lfs pull` in a step finds the user's LFS files."""
    if not tree.common_dir or "filter.lfs.clean" not in tree.config:
        return ""
    storage = tree.common_dir / tree.config.get("lfs.storage", "lfs")
    return config_section("lfs.storage", str(storage))


def _commit(
    tree: WorkingTree,
    origin: Path,
    submodules: Mapping[str, Snapshot],
    left_out: set[str],
    large: LargeFiles | None,
) -> str:
    env = tree.private_index(origin) | {"GIT_OBJECT_DIRECTORY": str(origin / "objects")}
    if not tree.git_dir:
        env |= {"GIT_DIR": str(origin), "GIT_WORK_TREE": str(tree.root)}
    head = tree.status.head
    # With the parent's time, the same changes always make the same commit.
    time = tree.git("log", "-1", "--no-show-signature", "--format=%cI") if head else ""
    env |= own_authorship(time)

    def run(*arguments: str) -> str:
        return git(tree.root, *_NO_SIDE_EFFECTS, *arguments, env=env)

    untracked = tree.status.untracked
    if not tree.git_dir:
        untracked = null_separated(run("ls-files", "-z", "--others", "--exclude-standard"))
    taken = (path for path in untracked if path not in left_out)
    stored = large.store(tree.root, taken, origin / "objects", run) if large else {}
    run("add", "--all", "--", ".", *(f":(exclude,literal){path}" for path in (*left_out, *stored)))
    for path, entry in stored.items():
        run("update-index", "--add", "--replace", "--cacheinfo", f"{entry},{path}")
    for path, submodule in submodules.items():
        run("update-index", "--add", "--cacheinfo", f"160000,{submodule.sha},{path}")
    parent = ("-p", head) if head else ()
    return run("commit-tree", "--no-gpg-sign", "-m", _MESSAGE, *parent, run("write-tree"))
