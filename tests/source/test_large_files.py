import os

from hotlap.source import large_files
from hotlap.source.large_files import LARGE_BYTES, LargeFiles
from hotlap.source.snapshot import take_snapshot
from hotlap.source.working_tree import WorkingTree


def stored_copies(project):
    files = [file.stat() for file in project.home.rglob("*") if file.is_file()]
    return len({facts.st_ino for facts in files if facts.st_size > LARGE_BYTES})


def test_a_large_untracked_file_is_named_and_stored_and_counted_once(project):
    project.commit()
    os.truncate(weights := project.write("out/model.pt", "a"), LARGE_BYTES)
    for _ in range(2):
        told = project.run_steps("- run: echo").err
        assert "out/model.pt (100.0 MiB) is untracked" in told and ".gitignore" in told
    weights.touch()
    project.run()
    assert stored_copies(project) == 1
    assert LARGE_BYTES < project.hotlap("gc", "--json").json["kept_bytes"] < LARGE_BYTES * 1.1

    project.write(".git/info/exclude", "out/")
    assert "untracked" not in project.run().err
    project.hotlap("gc", "--all")
    assert stored_copies(project) == 0


def test_the_snapshot_is_the_same_commit_as_git_would_make(project, monkeypatch):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 10)
    monkeypatch.setattr(large_files, "_PROGRESS_SECONDS", 0)
    project.write("folder/tracked", "known to the repository")
    project.commit()
    told, origins = [], (project.scratch / f"origin-{n}" for n in range(99))
    large = LargeFiles(project.scratch / "large", told.append)
    changes = [
        {"a, *.bin": "the first content", "-tool": "#!/bin/sh\nexit 0", "text": b"line\r\n" * 9},
        {},
        {"a, *.bin": "the other content", "twin": "known to the repository"},
        {".gitattributes": "text text"},
    ]
    for files in changes:
        for name, text in files.items():
            project.write(name, text)
        ours = take_snapshot(WorkingTree.at(project.root), next(origins), large=large)
        assert ours.sha == take_snapshot(WorkingTree.at(project.root), next(origins)).sha
        project.git("--git-dir", ours.origin, "rev-list", "--objects", ours.sha)
    assert "reading text" in told
