import base64
import io
import re
import zipfile

from tests.runner.github_api.client import answers, ask, notes, on_pull_request, step

RAW = {"Accept": "application/vnd.github.raw+json"}


def test_the_pull_request_has_the_branchs_commits_and_the_uncommitted_changes(branch, stand_in):
    pull, files, commits, diff, by_head, other_head, other = ask(
        branch,
        "GET pulls/1",
        "GET pulls/1/files",
        "GET pulls/1/commits",
        ("GET pulls/1", None, {"Accept": "application/vnd.github.v3.diff"}),
        "GET pulls?head=example:fix/typo",
        "GET pulls?head=example:main",
        "GET pulls/2",
        flags=("--label", "run gpu"),
    )
    counts = [pull.body[key] for key in ("commits", "changed_files", "additions", "deletions")]
    assert (pull.body["title"], counts) == ("Mend a typo", [2, 5, 3, 2])
    assert [one["name"] for one in pull.body["labels"]] == ["run gpu"]
    assert {one["filename"]: (one["status"], one.get("patch")) for one in files.body} == {
        "README.md": ("modified", "@@ -1,2 +1,3 @@\n one\n-two\n+2\n++3"),
        "gone": ("removed", "@@ -1 +0,0 @@\n-gone"),
        "src/new.py": ("renamed", None),
        "src/é.bin": ("added", None),
        "unsaved": ("added", "@@ -0,0 +1 @@\n+x\n\\ No newline at end of file"),
    }
    assert files.body[2]["previous_filename"] == "old name.py"
    assert [one["sha"] for one in commits.body] == [branch.head, pull.body["head"]["sha"]]
    assert diff.body.startswith("diff --git a/README.md b/README.md\n")
    assert (len(by_head.body), other_head.body, other.status) == (1, [], 404)
    assert "found no #2" in notes(branch)
    assert stand_in.seen == []


def test_git_answers_for_contents_commits_and_refs(branch):
    file, raw, folder, missing, compared, ref, tags, history, commit, no_commit, option = ask(
        branch,
        "GET contents/old%20name.py",
        ("GET contents/README.md?ref=fix/typo", None, RAW),
        "GET contents/src?ref=fix%2Ftypo",
        "GET contents/src",
        f"GET compare/main...{branch.head}",
        "GET git/ref/tags/v1",
        "GET tags",
        "GET commits?sha=fix/typo&path=gone",
        f"GET commits/{branch.base}",
        "GET commits/nowhere",
        "GET commits?sha=--all",
    )
    assert base64.b64decode(file.body["content"]).startswith(b"line 0\n")
    assert raw.body == "one\n2\n+3\n"
    assert [one["path"] for one in folder.body] == ["src/new.py", "src/é.bin"]
    assert (missing.status, missing.body["message"]) == (404, "Not Found")
    assert [compared.body[key] for key in ("status", "ahead_by", "behind_by")] == ["ahead", 1, 0]
    assert ref.body["object"]["sha"] == branch.git("rev-parse", "v1")
    assert [(one["name"], one["commit"]["sha"]) for one in tags.body] == [("v1", branch.base)]
    assert [one["commit"]["message"] for one in history.body] == [
        "Mend a typo\n\nAt length.",
        "Start",
    ]
    assert commit.body["stats"] == {"additions": 24, "deletions": 0, "total": 24}
    assert (no_commit.status, option.status) == (422, 404)


def test_lists_come_in_pages_with_links(branch):
    pages = ask(branch, *(f"GET pulls/1/files?per_page=2&page={n}" for n in (1, 2, 3, "x")))
    assert [len(one.body) for one in pages] == [2, 2, 1, 2]
    links = [re.findall(r'per_page=2&page=(\d)>; rel="(\w+)"', one.link) for one in pages]
    assert links[0] == [("2", "next"), ("3", "last")]
    assert links[2] == [("2", "prev"), ("1", "first")]


def test_the_run_has_its_jobs_and_artifacts(branch):
    upload = "- run: echo built > file\n- {uses: actions/upload-artifact@v4, with: {path: file}}\n"
    asking = step(
        "GET actions/runs/1/jobs",
        "GET actions/runs/1/artifacts",
        "GET actions/artifacts/1/zip",
        "GET actions/runs/2",
    )
    jobs, artifacts, download, other = answers(on_pull_request(branch, upload + asking))
    (own,) = jobs.body["jobs"]
    assert (own["status"], own["steps"][0]["conclusion"]) == ("in_progress", "success")
    assert [one["name"] for one in artifacts.body["artifacts"]] == ["artifact"]
    assert zipfile.ZipFile(io.BytesIO(download.body.encode("latin-1"))).read("file") == b"built\n"
    assert other.status == 501


def test_what_is_not_supported_fails_and_is_named_in_the_summary(branch, stand_in):
    outcome = on_pull_request(branch, step(("PUT pulls/1/merge", {})))
    assert [one.status for one in answers(outcome)] == [501]
    assert "does not support PUT /repos/example/widgets/pulls/1/merge" in outcome.out
    assert stand_in.seen == []


def test_git_answers_for_blobs_trees_tags_and_diffs(branch):
    blob, tag = (branch.git("rev-parse", name).strip() for name in ("HEAD:README.md", "v1"))
    diff = {"Accept": "application/vnd.github.diff"}
    readme, encoded, tree, commit, annotated, sha, patch, compared, named = (
        one.body
        for one in ask(
            branch,
            ("GET readme", None, RAW),
            f"GET git/blobs/{blob}",
            f"GET git/trees/{branch.head}?recursive=1",
            f"GET git/commits/{branch.head}",
            f"GET git/tags/{tag}",
            ("GET commits/fix/typo", None, {"Accept": "application/vnd.github.sha"}),
            (f"GET commits/{branch.head}", None, diff),
            (f"GET compare/v1...{branch.head}", None, diff),
            "GET branches/main",
        )
    )
    assert readme == "one\ntwo\n"
    assert base64.b64decode(encoded["content"]) == b"one\n2\n+3\n"
    entries = {one["path"]: (one["type"], one.get("size")) for one in tree["tree"]}
    assert (entries["src"], entries["src/é.bin"]) == (("tree", None), ("blob", 3))
    assert commit["message"] == "Mend a typo\n\nAt length."
    assert [one["sha"] for one in commit["parents"]] == [branch.base]
    assert (annotated["tag"], annotated["object"]["sha"]) == ("v1", branch.base)
    assert re.fullmatch("[0-9a-f]{40}", sha)
    assert "-two\n+2\n" in patch and patch == compared
    assert (named["commit"]["sha"], named["protected"]) == (branch.base, True)
