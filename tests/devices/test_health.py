"""A script stands in for nvidia-smi, and reports what the test last wrote."""

import os

import pytest

from hotlap.devices.probes import nvidia_library
from tests.project import job, wait_for

pytestmark = pytest.mark.skipif(nvidia_library.has_driver(), reason="the real driver would answer")

SHOW = 'echo "$CUDA_VISIBLE_DEVICES" >> "$TRACE"'
STRANGER = "<processes><process_info><pid>%d</pid><type>C</type><process_name>train</process_name></process_info></processes>"
BROKEN = "<ecc_errors><volatile><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>"


def gpu(number, used=0, busy=0, more=""):
    return f"""<gpu><uuid>GPU-{number}</uuid><product_name>Tesla T4</product_name>
        <minor_number>{number}</minor_number><utilization><gpu_util>{busy} %</gpu_util></utilization>
        <fb_memory_usage><total>16000 MiB</total><used>{used} MiB</used></fb_memory_usage>{more}</gpu>"""


@pytest.fixture
def driver(project):
    report = project.shared / "report.xml"
    tool = project.write(
        "../bin/nvidia-smi", f'#!/bin/sh\ncat "{report}"; echo >> "{report}.calls"'
    )
    project.show_devices()
    project.env["PATH"] = f"{tool.parent}:{project.env['PATH']}"
    project.env["TRACE"] = str(project.trace_file)

    def set_gpus(*gpus):
        draft = project.write(
            "../shared/draft", f"<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>"
        )
        draft.rename(report)

    return set_gpus


def errors_of(process):
    with open(f"{process.output}.err") as file:
        return file.read()


@pytest.mark.parametrize(
    ("unwell", "reason"),
    [
        (gpu(0, used=9000), "9000 MiB of its memory is still in use"),
        (gpu(0, more=STRANGER % os.getpid()), f"it is in use by {os.getpid()} train"),
        (gpu(0, more=BROKEN), "uncorrected"),
    ],
    ids=["memory", "stranger", "errors"],
)
def test_an_unwell_device_is_out_until_it_is_well(project, driver, unwell, reason):
    driver(unwell, gpu(1))
    first, second = project.hotlap("devices", "--json").json["devices"]
    assert (first["healthy"], second["healthy"]) == (False, True) and reason in first["reason"]
    assert project.hotlap("lease", "sh", "-c", SHOW).trace == ["1"]

    both = project.start("lease", "--devices", 2, "sh", "-c", SHOW)
    wait_for(lambda: reason in errors_of(both))
    assert project.trace == ["1"]
    driver(gpu(0), gpu(1))
    assert project.finish(both).trace == ["1", "0,1"]


def test_a_device_that_vanishes_between_jobs_is_not_handed_out(project, driver):
    driver(gpu(0), gpu(1))
    wait = f'{SHOW}; until [ -e "$TRACE.go" ]; do sleep 0.05; done'
    project.start("lease", "--devices", 2, "sh", "-c", wait)
    wait_for(lambda: project.trace)
    later = project.start("lease", "sh", "-c", SHOW)
    wait_for(lambda: "waiting" in errors_of(later))
    driver(gpu(1))
    project.write("../shared/trace.go", "")
    assert project.finish(later).trace[1:] == ["0"]  # the number that GPU-1 has by then
    assert "out: it has vanished" in project.hotlap("devices").out


def test_a_failed_probe_neither_frees_a_held_card_nor_passes_for_no_card(project, driver):
    driver(gpu(0))
    project.write("hotlap.toml", '[[devices]]\nid = "0"')
    project.start("lease", "sh", "-c", f'{SHOW}; until [ -e "$TRACE.go" ]; do sleep 0.05; done')
    wait_for(lambda: project.trace)
    driver("<cut off")
    second = project.start("lease", "true")
    wait_for(lambda: "waiting for 1 device" in errors_of(second) or second.poll() is not None)
    project.write("../shared/trace.go", "")
    assert "waiting for 1 device" in project.finish(second).err

    project.write("hotlap.toml", '[[runners]]\nlabels = ["self-hosted"]')
    assert "has none (" in project.run_steps("- run: echo", status=2).out


def test_the_summary_has_the_jobs_peak_memory_and_utilisation(project, driver):
    driver(gpu(0))
    wait = f'{SHOW}; until [ -e "$TRACE.go" ]; do sleep 0.05; done'
    project.workflow(job(f"- run: {wait}").replace("self-hosted", "t4"))
    run = project.start_run()
    wait_for(lambda: project.trace)
    calls = project.shared / "report.xml.calls"
    for used, busy in ((3072, 90), (1024, 10)):
        driver(gpu(0, used, busy))
        enough = calls.stat().st_size + 3
        wait_for(lambda: calls.stat().st_size >= enough)  # noqa: B023
    project.write("../shared/trace.go", "")
    summary = project.finish(run).out
    assert "on Tesla T4 GPU-0, peak memory 3.0 GiB" in summary and "(peak 90%)" in summary
    assert 10 < project.last_run()["jobs"][0]["devices"][0]["mean_utilisation"] < 90


def test_why_compares_the_driver_of_a_job_that_had_devices_and_of_no_other(project, driver):
    steps = "steps: [run: exit $STATUS]"
    jobs = f"gpu: {{runs-on: t4, {steps}}}, cpu: {{runs-on: ubuntu-latest, {steps}}}"
    project.workflow(f"on: push\njobs: {{{jobs}}}")
    for status, version in enumerate(("550.54", "570.86")):
        driver(f"<driver_version>{version}</driver_version>{gpu(0)}")
        project.run("--env", f"STATUS={status}", status=status)
    found = {
        one["job_name"]: one["changes"] for one in project.hotlap("why", "--json").json["jobs"]
    }
    assert found["gpu"]["machine"] == [{"name": "driver", "before": "550.54", "now": "570.86"}]
    assert found["gpu"]["unknown"] == found["cpu"]["unknown"] == ["packages"]
