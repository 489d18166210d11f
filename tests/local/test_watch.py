import signal
from pathlib import Path

from tests.project import job, wait_for


def test_each_edit_starts_a_run_and_cancels_the_one_that_is_going(project):
    project.write(".gitignore", "build/\n")
    project.write("script", 'echo first >> "$TRACE"; exec sleep 600')
    workflow = job("- uses: actions/checkout@v4\n- run: exec sh script")
    project.workflow(workflow)
    process = project.start_run("--watch")

    def printed(end):
        return Path(f"{process.output}.{end}").read_text()

    wait_for(lambda: project.trace == ["first"])
    project.write("script", 'echo second >> "$TRACE"')
    wait_for(lambda: printed("out").count("Waiting for a change") == 2)
    assert project.trace == ["first", "second"]
    project.write("build/ignored", "")
    project.write("../cache/.gitignore", "*").parent.rename(project.root / ".tool_cache")
    project.git("add", "script")
    project.workflow("on: push\njobs: 3")
    wait_for(lambda: "w.yml:2" in printed("err"))
    project.workflow(workflow)
    wait_for(lambda: printed("out").count("Waiting for a change") >= 4 and len(project.trace) == 3)
    process.send_signal(signal.SIGINT)
    outcome = project.finish(process)
    assert outcome.status == 130
    changes = {line for line in outcome.out.splitlines() if line.startswith("Changed")}
    assert changes == {"Changed: script", "Changed: .github/workflows/w.yml"}
    assert "a file changed" in outcome.out and "hotlap cancel" not in outcome.out
    assert project.hotlap("show", "1", "--json").json["conclusion"] == "cancelled"
