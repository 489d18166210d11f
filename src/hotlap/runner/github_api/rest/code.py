"""What git can answer: the repository, its contents, commits, comparisons, refs and tags."""

import base64
import posixpath
from functools import partial
from typing import Any
from urllib.parse import quote

from hotlap.runner.github_api.call import (
    ApiCall,
    ApiRefusal,
    Json,
    NotServed,
    Paged,
    RestRoutes,
    first,
    timestamp,
)
from hotlap.runner.github_api.git_objects import (
    ChangedFile,
    GitCommit,
    GitRef,
    MissingObject,
    Signature,
    TreeEntry,
)
from hotlap.runner.services.http import HttpResponse

routes = RestRoutes()

_MAX_INLINE_BYTES = 1 << 20
_MAX_COMPARED_FILES = 300
_LISTS = """assignees blobs branches collaborators comments commits compare contents contributors
    deployments downloads events forks git_commits git_refs git_tags hooks issue_comment
    issue_events issues keys labels languages merges milestones notifications pulls releases
    stargazers statuses subscribers subscription tags teams trees archive"""
_COUNTS = """forks forks_count network_count open_issues open_issues_count size stargazers_count
    subscribers_count watchers watchers_count"""
_FLAGS = "archived disabled has_discussions has_downloads has_pages has_projects has_wiki"


@routes.on("GET ", "")
def repository(call: ApiCall) -> Json:
    return filled_in(call, call.event["repository"]) | {"url": call.url}


def filled_in(call: ApiCall, given: Json) -> Json:
    """A payload's repository, with blanks for what only GitHub knows."""
    blanks = {
        **{f"{name}_url": f"{call.url}/{name.replace('_', '/')}" for name in _LISTS.split()},
        **dict.fromkeys(_COUNTS.split(), 0),
        **dict.fromkeys(_FLAGS.split(), False),
        **dict.fromkeys(["description", "homepage", "language", "license", "mirror_url"]),
        "node_id": "R_0",
        "has_issues": True,
        "git_url": call.job.github["repositoryUrl"],
        "svn_url": call.html_url,
    }
    # A push's payload has these as numbers.
    times = dict.fromkeys(["created_at", "updated_at", "pushed_at"], head_time(call))
    owner = call.user(given["owner"]["login"]) | given["owner"]
    return {**blanks, **given, **times, "owner": owner}


def head_time(call: ApiCall) -> str:
    return timestamp(call.job.git.commit(call.job.github["sha"]).committer.time)


def default_ref(call: ApiCall) -> str:
    return f"refs/heads/{call.event['repository']['default_branch']}"


def commit_sha(call: ApiCall, ref: str) -> str:
    try:
        return call.job.git.resolve(ref)
    except MissingObject:
        raise ApiRefusal(422, f"No commit found for SHA: {ref}") from None


def raw(data: bytes) -> HttpResponse:
    return HttpResponse(data, headers={"Content-Type": "text/plain; charset=utf-8"})


@routes.on("GET /contents(?:/{path})?", "contents")
def contents(call: ApiCall, path: str = "") -> Any:
    git, ref, path = call.job.git, call.query.get("ref") or default_ref(call), path.strip("/")
    sha = git.resolve(ref)
    entries = git.entries(sha, path=path)
    if path and not entries:
        raise ApiRefusal(404)
    if not path or entries[0].type == "tree":
        inside = git.entries(sha, path=f"{path}/") if path else entries
        return tuple(_content(call, sha, one) for one in inside)  # A folder is not paged.
    entry = entries[0]
    if entry.type == "commit":
        return _content(call, sha, entry)
    data = git.content(entry.sha)
    if "raw" in call.accept:
        return raw(data)
    inline = (
        _encoded(data) if len(data) <= _MAX_INLINE_BYTES else {"content": "", "encoding": "none"}
    )
    target = {"target": data.decode(errors="replace")} if entry.mode == "120000" else inline
    return _content(call, sha, entry) | target


@routes.on("GET /readme", "contents")
def readme(call: ApiCall) -> Any:
    files = (one for one in contents(call) if one["name"].lower().partition(".")[0] == "readme")
    return contents(call, first(files)["path"])


def _content(call: ApiCall, commit: str, entry: TreeEntry) -> Json:
    kind = {"040000": "dir", "120000": "symlink", "160000": "submodule"}.get(entry.mode, "file")
    links = {
        "self": f"{call.url}/contents/{quote(entry.path)}?ref={commit}",
        "git": f"{call.url}/git/{entry.type}s/{entry.sha}",
        "html": f"{call.html_url}/{entry.type}/{commit}/{quote(entry.path)}",
    }
    return {
        "type": kind,
        "name": posixpath.basename(entry.path),
        "path": entry.path,
        "sha": entry.sha,
        "size": entry.size,
        "url": links["self"],
        "git_url": links["git"],
        "html_url": links["html"],
        "download_url": f"{call.url}/raw/{entry.sha}" if entry.type == "blob" else None,
        "_links": links,
    }


@routes.on("GET /raw/{name}", "contents")
def download(call: ApiCall, sha: str) -> HttpResponse:
    """Stands for GitHub's host of raw files, which lacks what has not been pushed."""
    return raw(call.job.git.content(sha))


def _encoded(data: bytes) -> Json:
    return {"content": base64.encodebytes(data).decode(), "encoding": "base64"}


@routes.on("GET /git/blobs/{name}", "contents")
def blob(call: ApiCall, sha: str) -> Any:
    data, url = call.job.git.content(sha), f"{call.url}/git/blobs/{sha}"
    facts = {"sha": sha, "node_id": f"B_{sha}", "size": len(data), "url": url}
    return raw(data) if "raw" in call.accept else facts | _encoded(data)


@routes.on("GET /git/trees/{path}", "contents")
def tree(call: ApiCall, name: str) -> Json:
    sha = call.job.git.resolve(name, "tree")
    entries = [
        {key: value for key, value in one._asdict().items() if key != "size" or one.type == "blob"}
        | {"url": f"{call.url}/git/{one.type}s/{one.sha}"}
        for one in call.job.git.entries(sha, *(["-rt"] if "recursive" in call.query else []))
    ]
    return {"sha": sha, "url": f"{call.url}/git/trees/{sha}", "tree": entries, "truncated": False}


@routes.on("GET /git/commits/{name}", "contents")
def git_commit(call: ApiCall, sha: str) -> Json:
    whole = commit_json(call, call.job.git.commit(sha))
    shared = {key: whole[key] for key in ("sha", "node_id", "html_url", "parents")}
    return shared | dict(whole["commit"])


@routes.on("GET /commits", "contents")
def commits(call: ApiCall) -> Paged:
    query, git = call.query, call.job.git
    start = git.resolve(query.get("sha") or default_ref(call))
    filters = [f"--{one}={query[one]}" for one in ("since", "until", "author") if one in query]
    found = git.log("-F", *filters, start, path=query.get("path", ""))
    return Paged("", found, {}, shape=partial(commit_json, call))


@routes.on("GET /commits/(?!.*/(?:check-suites|branches-where-head)$){path}", "contents")
def commit(call: ApiCall, ref: str) -> Any:
    git = call.job.git
    found = git.commit(commit_sha(call, ref))
    ends = (*found.parents[:1], found.sha)
    if ".diff" in call.accept:
        return raw(git.diff(*ends))
    if ".sha" in call.accept:
        return raw(found.sha.encode())
    files = [file_json(call, found.sha, one) for one in git.changed_files(*ends)]
    stats = {key: sum(one[key] for one in files) for key in ("additions", "deletions")}
    around = commit_json(call, found) | {"stats": stats | {"total": sum(stats.values())}}
    return Paged("files", files, around, 300)


@routes.on("GET /compare/{path}", "contents")
def compare(call: ApiCall, names: str) -> Any:
    git, owner = call.job.git, call.name.partition("/")[0]
    ends = [name.removeprefix(f"{owner}:") for name in names.split("...")]
    if any(":" in name for name in ends):
        raise NotServed("comparing with a fork")
    base, head = map(git.resolve, [default_ref(call), *ends][-2:])
    common = git.merge_base(base, head)
    if ".diff" in call.accept:
        return raw(git.diff(common, head))
    ahead, behind = git.log(head, f"^{base}")[::-1], git.count(base, f"^{head}")
    changed = git.changed_files(common, head)[:_MAX_COMPARED_FILES]
    page = f"{call.html_url}/compare/{names}"
    around = {
        "url": f"{call.url}/compare/{names}",
        "html_url": page,
        "permalink_url": page,
        "diff_url": f"{page}.diff",
        "patch_url": f"{page}.patch",
        "base_commit": commit_json(call, git.commit(base)),
        "merge_base_commit": commit_json(call, git.commit(common)),
        "status": ("identical", "ahead", "behind", "diverged")[bool(ahead) + 2 * bool(behind)],
        "ahead_by": len(ahead),
        "behind_by": behind,
        "total_commits": len(ahead),
        "files": [file_json(call, head, one) for one in changed],
    }
    return Paged("commits", ahead, around, 250, partial(commit_json, call))


def commit_json(call: ApiCall, one: GitCommit) -> Json:
    def located(sha: str) -> Json:
        page = f"{call.html_url}/commit/{sha}"
        return {"sha": sha, "url": f"{call.url}/commits/{sha}", "html_url": page}

    return located(one.sha) | {
        "node_id": f"C_{one.sha}",
        "comments_url": f"{call.url}/commits/{one.sha}/comments",
        "commit": {
            "url": f"{call.url}/git/commits/{one.sha}",
            "author": _signature(one.author),
            "committer": _signature(one.committer),
            "message": one.message,
            "comment_count": 0,
            "tree": {"sha": one.tree, "url": f"{call.url}/git/trees/{one.tree}"},
            "verification": {"verified": False, "reason": "unsigned"}
            | dict.fromkeys(["signature", "payload", "verified_at"]),
        },
        "author": None,  # as for any address that GitHub knows no account of
        "committer": None,
        "parents": [located(parent) for parent in one.parents],
    }


def _signature(one: Signature) -> Json:
    return {"name": one.name, "email": one.email, "date": timestamp(one.time)}


def file_json(call: ApiCall, commit: str, one: ChangedFile) -> Json:
    added, removed, path = one.count("+"), one.count("-"), quote(one.path)
    return {
        "sha": one.sha,
        "filename": one.path,
        "status": one.status,
        "additions": added,
        "deletions": removed,
        "changes": added + removed,
        "blob_url": f"{call.html_url}/blob/{commit}/{path}",
        "raw_url": f"{call.url}/raw/{one.sha}",
        "contents_url": f"{call.url}/contents/{path}?ref={commit}",
        **({"patch": one.patch} if one.patch else {}),
        **({"previous_filename": one.old_path} if one.status == "renamed" else {}),
    }


@routes.on("GET /git/ref/{path}", "contents")
def ref(call: ApiCall, name: str) -> Json:
    return first(one for one in matching_refs(call, name) if one["ref"] == f"refs/{name}")


@routes.on("GET /git/matching-refs(?:/{path})?", "contents")
def matching_refs(call: ApiCall, start: str = "") -> tuple[Json, ...]:
    return tuple(
        {
            "ref": one.name,
            "node_id": f"REF_{one.name}",
            "url": f"{call.url}/git/{one.name}",
            "object": _object(call, one.type, one.sha),
        }
        for one in _refs(call, start)
    )


@routes.on("GET /git/refs(?:/{path})?", "contents")
def ref_or_refs(call: ApiCall, name: str = "") -> Any:
    if not (found := matching_refs(call, name)):
        raise ApiRefusal(404)
    return found[0] if found[0]["ref"] == f"refs/{name}" else list(found)


@routes.on("GET /git/tags/{name}", "contents")
def annotated_tag(call: ApiCall, sha: str) -> Json:
    head, _, message = call.job.git.content(sha, "tag").decode(errors="replace").partition("\n\n")
    facts = dict(line.partition(" ")[::2] for line in head.split("\n"))
    name, _, rest = facts.get("tagger", "").partition(" <")
    email, _, when = rest.partition("> ")
    return {
        "sha": sha,
        "node_id": f"TA_{sha}",
        "url": f"{call.url}/git/tags/{sha}",
        "tag": facts["tag"],
        "message": message,
        "tagger": _signature(Signature(name, email, int(when.partition(" ")[0] or 0))),
        "object": _object(call, facts["type"], facts["object"]),
    }


@routes.on("GET /tags", "contents")
def tags(call: ApiCall) -> list[Json]:
    return [
        _named(call, one)
        | {f"{kind}_url": f"{call.url}/{kind}/{one.name}" for kind in ("zipball", "tarball")}
        | {"node_id": f"REF_{one.name}"}
        for one in reversed(_refs(call, "tags/"))
    ]


@routes.on("GET /branches", "contents")
def branches(call: ApiCall) -> list[Json]:
    default = default_ref(call)
    return [_named(call, one) | {"protected": one.name == default} for one in _refs(call, "heads/")]


@routes.on("GET /branches/(?!.*/protection){path}", "contents")
def branch(call: ApiCall, name: str) -> Json:
    found, url = first(one for one in branches(call) if one["name"] == name), f"{call.url}/branches"
    return found | {
        "commit": commit_json(call, call.job.git.commit(found["commit"]["sha"])),
        "_links": {"self": f"{url}/{name}", "html": f"{call.html_url}/tree/{name}"},
        "protection": {"enabled": found["protected"]},
        "protection_url": f"{url}/{name}/protection",
    }


def _refs(call: ApiCall, start: str) -> list[GitRef]:
    return [one for one in call.job.git.refs() if one.name.startswith(f"refs/{start}")]


def _named(call: ApiCall, one: GitRef) -> Json:
    commit = {"sha": one.commit, "url": f"{call.url}/commits/{one.commit}"}
    return {"name": one.name.split("/", 2)[2], "commit": commit}


def _object(call: ApiCall, kind: str, sha: str) -> Json:
    return {"type": kind, "sha": sha, "url": f"{call.url}/git/{kind}s/{sha}"}
