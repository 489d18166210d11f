"""What collecting reports costs a job that leaves none."""

import sys


def test_a_job_without_reports_or_history_imports_no_code_for_them(project):
    project.command = [sys.executable, "-X", "importtime", "-m", "hotlap"]
    lines = project.run_steps("- run: echo").err.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "hotlap.worker.reports" in imported
    assert not imported & {"hotlap.testing", "hotlap.bench", "numpy"}
