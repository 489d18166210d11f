"""`bench ab`. A command that reports a committed number stands in for timings."""

import pytest

from tests.bench.compare.test_bisect import MODEL, SUITE, commits


def ab(project, *arguments, status=0, **options):
    done = project.hotlap("bench", "ab", "suite.toml", *arguments, "--json", **options)
    assert done.status == status, done.text
    if done.out:
        done.verdicts = [
            (one["verdict"], one.get("base"), one.get("new")) for one in done.json["findings"]
        ]
    return done


def test_two_commits_are_judged_without_history(project):
    commits(project, [100, 101, 120])
    assert ab(project, "HEAD~2", "HEAD~1").verdicts == [("same", 100, 101)]
    assert ab(project, "HEAD~2", status=1).verdicts == [("regressed", 100, 120)]
    assert not project.home.joinpath("history.sqlite").exists()


def test_uncommitted_work_is_built_in_a_checkout_and_not_taken_from_a_stale_build(project):
    commits(project, [100])
    project.write("built", "100")
    (project.root / "latency").unlink()
    project.write("sub/untracked", "150")
    build = "cat latency > built || cat sub/untracked > built"
    done = ab(project, "main", "--build", build, env={"SOURCE": "built"}, status=1)
    assert done.verdicts == [("regressed", 100, 150)]
    assert (project.root / "built").read_text() == "100"


@pytest.mark.parametrize("base", ["main", "origin/main", "HEAD~2", "sha"])
def test_a_shallow_checkout_fetches_its_base(project, base):
    [first] = commits(project, [100])
    project.git("switch", "-qc", "topic")
    commits(project, [110, 130])
    project.root.rename(origin := project.scratch / "origin")
    project.root.mkdir()
    project.git("clone", "-q", "--depth=1", f"file://{origin}", ".")
    done = ab(project, first if base == "sha" else base, status=1)
    assert done.verdicts == [("regressed", 100, 130)]
    assert "`git fetch --no-tags --depth=1 origin mian`" in ab(project, "mian", status=2).err


def test_a_base_that_cannot_run_passes_nothing(project):
    commits(project, ["broken (", 100])
    assert 'no cell passes at "HEAD~1"' in ab(project, "HEAD~1", status=2).err
    assert len(ab(project, "HEAD~1", "--base-optional").json["unsettled"]) == 1
    ab(project, "HEAD~1", "--base-optional", "--strict", status=1)


def test_a_cell_that_crashes_or_has_left_the_suite_fails(project):
    commits(project, [100])
    project.write("latency", "broken (")
    assert ab(project, "main", status=1).verdicts == [("crashed", "pass", "fail_to_run")]
    project.write("latency", "100")
    project.write("suite.toml", SUITE.replace('"m"', '"other"'))
    assert [one[0] for one in ab(project, "main", status=1).verdicts] == ["vanished", "added"]


def test_a_model_whose_outputs_changed_has_lost_accuracy(project, frameworks):
    project.write("suite.toml", 'kinds = ["accuracy"]\n[suites.own]\nfunction = "model.py:make"')
    project.write("model.py", MODEL.replace("SCALE", "1"))
    project.commit()
    project.write("model.py", MODEL.replace("SCALE", "2"))
    done = ab(project, "main", "--python", frameworks / "python", status=1)
    assert done.verdicts == [("lost_accuracy", "pass", "pass")]
