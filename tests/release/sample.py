"""A project whose one run leaves something of every kind in the state folder."""

import json

from tests.project import job

SECRET = "a-secret-of-the-run"

_CI = """
name: CI
on:
  push:
  workflow_dispatch:
    inputs:
      size: {type: choice, options: [small, large], default: small}
concurrency: ci-${{ github.ref }}
env:
  LEVEL: workflow
jobs:
  build:
    runs-on: self-hosted
    outputs:
      version: ${{ steps.make.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: make
        run: |
          echo "build $(cat source.txt)" >> "$TRACE"
          mkdir built; echo "made by attempt $GITHUB_RUN_ATTEMPT" > built/file
          echo version=1.2 >> "$GITHUB_OUTPUT"
          echo "::warning file=source.txt,line=1,endLine=1,col=1,endColumn=2,title=Old::Mind this"
          echo "# Built" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with: {name: wheel, path: built}
      - uses: actions/cache/save@v4
        with: {key: "built-${{ github.run_attempt }}", path: built}
      - if: github.run_attempt == 1
        run: |
          hotlap assert env python
          hotlap tests import junit.xml
          hotlap assert size source.txt --max 1MB
          hotlap bench run suite.toml
  called:
    uses: ./.github/workflows/called.yml
    with: {word: "${{ vars.WORD }}"}
    secrets: inherit
  test:
    needs: [build, called]
    runs-on: [self-hosted, gpu]
    strategy:
      fail-fast: false
      matrix:
        part: [passes, fails]
    outputs:
      answer: ${{ steps.composite.outputs.answer }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: wheel, path: wheel}
      - uses: actions/cache@v4
        with: {key: "${{ matrix.part }}-${{ github.run_attempt }}", path: outer}
      - id: composite
        uses: ./.github/actions/prepare
        with: {key: "inner-${{ matrix.part }}-${{ github.run_attempt }}"}
      - id: tolerated
        run: exit 3
        continue-on-error: true
      - id: export
        run: |
          echo "prepare ${{ matrix.part }}" >> "$TRACE"
          mkdir outer "$RUNNER_TEMP/bin"; echo outer > outer/file
          printf '#!/bin/sh\\necho tool\\n' > "$RUNNER_TEMP/bin/tool"; chmod +x "$RUNNER_TEMP/bin/tool"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
          echo "EXPORTED=with-${{ secrets.TOKEN }}" >> "$GITHUB_ENV"
          echo output=given >> "$GITHUB_OUTPUT"
          echo layer > ~/installed
      - name: Check
        env:
          SEEN: >-
            ${{ steps.export.outputs.output }} ${{ steps.composite.outputs.answer }}
            ${{ steps.tolerated.outcome }} ${{ needs.build.outputs.version }}
            ${{ needs.called.outputs.echo }}
        run: |
          if [ ${{ matrix.part }} = fails ] && [ ! -e "$TRACE.mended" ]; then
            echo "ModuleNotFoundError: No module named 'widgets' (${{ secrets.TOKEN }})"; exit 1
          fi
          echo "check ${{ matrix.part }} $(cat source.txt) $LEVEL $SEEN $EXPORTED $(tool) $(cat ~/installed)" >> "$TRACE"
  publish:
    needs: test
    runs-on: self-hosted
    steps:
      - uses: actions/download-artifact@v4
        with: {name: wheel}
      - run: echo "publish ${{ needs.test.outputs.answer }} $(cat file)" >> "$TRACE"
"""
_CALLED = """
on:
  workflow_call:
    inputs:
      word: {type: string}
    outputs:
      echo: {value: "${{ jobs.echo.outputs.word }}"}
jobs:
  echo:
    runs-on: self-hosted
    outputs:
      word: ${{ steps.say.outputs.word }}
    steps:
      - id: say
        run: |
          echo "called ${{ secrets.TOKEN }}" >> "$TRACE"
          echo word=${{ inputs.word }} >> "$GITHUB_OUTPUT"
"""
_ACTION = """
name: Prepare
description: Leaves an output and a post step.
inputs:
  key: {description: Of the cache}
outputs:
  answer: {description: A number, value: "${{ steps.work.outputs.answer }}"}
runs:
  using: composite
  steps:
    - uses: actions/cache@v4
      with: {key: "${{ inputs.key }}", path: inner}
    - id: work
      shell: bash
      run: mkdir inner; echo inner > inner/file; echo answer=42 >> "$GITHUB_OUTPUT"
"""
_JUNIT = """
<testsuite name="pytest" tests="3">
  <testcase classname="test_ops" name="test_add" time="1.5"/>
  <testcase classname="test_ops" name="test_conv" time="0.5"><flakyFailure message="once"/></testcase>
  <testcase classname="test_ops" name="test_sum" time="0.1"><failure message="wrong">1 != 2</failure></testcase>
</testsuite>
"""
_SUITE = """
[suites.toy]
command = "cat {model}.json"
models = ["mlp"]
"""


def write_latency(project, milliseconds):
    """What the suite's one cell reports."""
    samples = [milliseconds + n / 100 for n in range(5)]
    project.write("mlp.json", json.dumps({"latency_ms": samples, "baseline_ms": [20] * 5}))


def write_sample(project):
    home = project.scratch / "home"
    home.mkdir()
    project.env["HOME"] = str(home)
    project.declare_devices(2)
    project.workflow(_CI, "ci.yml")
    project.workflow(_CALLED, "called.yml")
    project.write(".github/actions/prepare/action.yml", _ACTION)
    project.write(".gitignore", "bench-results\n")
    project.write("junit.xml", _JUNIT)
    project.write("suite.toml", _SUITE)
    project.write("source.txt", "old\n")
    write_latency(project, 10)
    project.commit()


def run_sample(project, *arguments):
    """One part of the matrix fails, until `mend`."""
    return project.run("-s", f"TOKEN={SECRET}", "--var", "WORD=hello", *arguments, status=1)


def mend(project):
    project.trace_file.with_suffix(".mended").touch()


def import_benchmark_history(project):
    """Six commits, of which the fourth is slower."""
    for number, milliseconds in enumerate((5, 5, 5, 10, 10, 10)):
        rows = f"name,abs_latency\nencoder,{milliseconds + number / 100}\n"
        file = project.write("../measured.csv", rows)
        project.succeed("bench", "import", file, "--commit", project.commit(), "--branch", "main")


def break_a_green_job(project):
    """Two more runs, with another commit, device and package in the one that fails."""
    steps = "- run: echo Successfully installed six-${{ vars.SIX }}; [ ${{ vars.SIX }} = 1.0 ]"
    file = project.write("../breaks.yml", job(steps).replace("self-hosted", "[self-hosted, gpu]"))
    project.run("-W", file, "--var", "SIX=1.0")
    project.write("culprit", "")
    project.commit()
    project.declare_devices(2, model="Tesla T4")
    project.run("-W", file, "--var", "SIX=2.0", status=1)
