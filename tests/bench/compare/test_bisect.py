"""Measuring again: `bench bisect` and `compare --confirm`.

A shell command that reports a committed number stands in for timings, which a test cannot rely on.
"""

from pathlib import Path

from tests.project import wait_for

SUITE = """
    kinds = ["performance"]
    [suites.own]
    models = ["m"]
    command = ["sh", "measure.sh"]
"""
MEASURE = 'echo "{\\"latency_ms\\": $(( $(cat ${SOURCE:-latency}) + ${HICCUP:-0} ))}"\n'
MODEL = """
    import torch

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)

        def forward(self, x):
            return self.layer(x) * SCALE + x

    def make():
        return Block(), torch.randn(2, 4, 16)
"""


def commits(project, latencies):
    project.write("suite.toml", SUITE)
    project.write("measure.sh", MEASURE)
    project.write(".gitignore", "base\nnew\nbuilt\n")
    made = []
    for latency in latencies:
        project.write("latency", str(latency))
        made.append(project.commit(f"Take {latency} ms"))
    return made


def test_bisect_finds_a_slowdown_on_a_merged_branch_and_leaves_the_tree_alone(project):
    good, *_ = commits(project, [100, 101])
    project.git("switch", "-qc", "side")
    _, culprit, _ = commits(project, [100, 110, 111])
    project.git("switch", "-q", "main")
    project.commit()
    project.git("merge", "-q", "--no-ff", "-m", "Merge", "side")
    project.write("latency", "unfinished work")
    before = project.git("status", "--porcelain"), project.git("reflog")
    build = ("--build", "cp latency built")
    outcome = project.hotlap(
        "bench", "bisect", "suite.toml", f"{good}..main", *build, env={"SOURCE": "built"}
    )
    assert outcome.status == 0, outcome.text
    assert f"{culprit} Take 110 ms" in outcome.out
    assert (project.git("status", "--porcelain"), project.git("reflog")) == before
    assert not (project.root / "built").exists()


def test_bisect_says_when_it_cannot_name_one_commit(project):
    made = commits(project, [100, 100, "(", 120, 121])

    def bisect(*ends):
        return project.hotlap("bench", "bisect", "suite.toml", *ends, "--json")

    hidden = bisect(made[0])
    assert (hidden.status, set(hidden.json["candidates"])) == (1, set(made[2:4]))
    assert bisect(made[0], made[2]).json["commit"] == made[2]
    same = bisect(made[3])
    assert (same.status, same.json["regression"]) == (1, None)
    backwards = bisect("HEAD", made[0])
    assert (backwards.status, "name the good commit first" in backwards.err) == (2, True)


def test_a_terminated_bisect_removes_its_checkouts(project):
    good, _ = commits(project, [100, 120])
    note = project.root / "built"
    build = f"pwd > {note}.part; mv {note}.part {note}; exec tail -f /dev/null"
    search = project.start("bench", "bisect", "suite.toml", good, "--build", build)
    wait_for(note.exists)
    search.terminate()
    assert project.finish(search).status == 130
    assert not Path(note.read_text().strip()).exists()


def test_confirm_clears_a_hiccup_and_finds_a_slowdown_that_one_hid(project):
    def sweep(folder, hiccup):
        arguments = ("bench", "run", "suite.toml", "-o", folder)
        assert project.hotlap(*arguments, env={"HICCUP": str(hiccup)}).status == 0

    def confirm(**env):
        outcome = project.hotlap("bench", "compare", "base", "new", "--confirm", "--json", env=env)
        [finding] = outcome.json["findings"]
        return outcome.status, finding["verdict"], finding["new"]

    commits(project, [100])
    sweep("base", 0)
    sweep("new", 20)
    assert confirm() == (0, "same", 100)
    arguments = ("bench", "compare", "base", "new", "--confirm", "--markdown", "base/summary.md")
    unsure = project.hotlap(*arguments, env={"HICCUP": "20", "GITHUB_ACTIONS": "true"})
    assert (unsure.status, "Inconclusive: 1 unsure" in unsure.out) == (0, True)
    assert "::warning::A slowdown of own/m/" in unsure.err
    assert "⚠️ Inconclusive" in (project.root / "base/summary.md").read_text()
    commits(project, [110])
    sweep("new", -6)
    assert confirm() == (1, "regressed", 110)


def test_a_crash_while_confirming_fails_and_a_sweep_is_not_its_own_base(project):
    for latency in (100, 104):
        commits(project, [latency])
        assert project.hotlap("bench", "run", "suite.toml", "-o", "new").status == 0
    outcome = project.hotlap(
        "bench", "compare", "main", "new", "--confirm", "--json", env={"HICCUP": "("}
    )
    crash, timing = outcome.json["findings"]
    assert (outcome.status, crash["verdict"], timing["base"]) == (1, "crashed", 100)


def test_a_wrong_result_in_a_real_model_is_traced_to_its_commit(project, frameworks):
    suite = 'backends = ["eager"]\n[suites.own]\nmodels = ["block"]\nfunction = "model.py:make"\n'
    project.write("suite.toml", suite)
    made = []
    for scale in ("1.00", "1.02", "1.02"):
        project.write("model.py", MODEL.replace("SCALE", scale))
        made.append(project.commit())
    options = ("--only", "accuracy", "--python", frameworks / "python", "--json")
    found = project.hotlap("bench", "bisect", "suite.toml", made[0], *options).json
    assert (found["regression"]["verdict"], found["commit"]) == ("lost_accuracy", made[1])
