import hashlib

import pytest

FILES = "- run: mkdir -p a/b c; touch a/1 a/b/2 a/.hidden c/3; chmod +x a/1\n"
LIST = '- run: cd in; find . -type f | sort | cut -c3- >> "$TRACE"\n'


def upload(inputs, version="v4"):
    return f"- {{uses: actions/upload-artifact@{version}, with: {{{inputs}}}}}\n"


def download(inputs="", version="v4"):
    return f"- {{uses: actions/download-artifact@{version}, with: {{path: in, {inputs}}}}}\n"


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("path: a", ["1", "b/2"]),
        ("path: a/b/2", ["2"]),
        ("path: '*/b/*'", ["a/b/2"]),
        ('path: "a/b\\nc/3"', ["a/b/2", "c/3"]),
        ("path: a, include-hidden-files: true", [".hidden", "1", "b/2"]),
    ],
)
def test_the_artifacts_root_is_chosen_as_on_github(project, inputs, expected):
    steps = FILES + upload(inputs) + download("name: artifact") + LIST
    assert project.run_steps(steps + "- run: test ! -x in/1").trace == expected


TWO = FILES + upload("name: x-1, path: a/1") + upload("name: x-2, path: c")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (download(), ["x-1/1", "x-2/3"]),
        (download("pattern: 'x-{1,2}', merge-multiple: true"), ["1", "3"]),
        (download("pattern: '*1'"), ["x-1/1"]),
        (download("pattern: '*1'", "v5"), ["1"]),
        (download("name: x-2, skip-decompress: true", "v8"), ["x-2.zip"]),
        ("- {uses: actions/upload-artifact/merge@v4, with: {delete-merged: true}}\n" + download(),
         ["merged-artifacts/1", "merged-artifacts/3"]),
    ],
)  # fmt: skip
def test_downloads_choose_and_place_artifacts(project, step, expected):
    assert project.run_steps(TWO + step + LIST).trace == expected


def test_a_name_used_twice_conflicts_overwrites_or_merges_by_version(project):
    first, rest = FILES + upload("path: a/1"), download("name: artifact") + LIST
    assert "already exists" in project.run_steps(first + upload("path: c"), status=1).out
    assert project.run_steps(first + upload("path: c, overwrite: true") + rest).trace == ["3"]
    assert project.run_steps(first + upload("path: c", "v3") + rest).trace == ["1", "3"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (upload("path: nothing, if-no-files-found: error"), "No files were found"),
        (FILES + upload("path: a, name: a/b"), "name is not valid"),
        (TWO + download("name: x-3"), "Artifact not found: x-3; did you mean"),
    ],
)
def test_mistakes_fail_the_step(project, steps, message):
    assert message in project.run_steps(steps, status=1).out


def test_an_artifact_is_its_runs_own_and_can_be_taken_out(project):
    outcome = project.run_steps("""
        - run: echo weights > model.bin
        - {id: up, uses: actions/upload-artifact@v7, with: {path: model.bin, archive: false}}
        - run: echo "${{ steps.up.outputs.artifact-digest }}" >> "$TRACE"
    """)
    assert outcome.trace == [hashlib.sha256(b"weights\n").hexdigest()]
    project.run_steps(download("name: model.bin"), status=1)
    outcome = project.run_steps(download("name: model.bin, run-id: 1") + LIST)
    assert outcome.trace == ["model.bin"] and "unless github-token is given" in outcome.out
    listed = project.hotlap("artifacts", "1", "--json", "-o", project.scratch / "out").json
    assert [artifact["name"] for artifact in listed] == ["model.bin"]
    assert (project.scratch / "out/model.bin/model.bin").read_text() == "weights\n"


@pytest.mark.parametrize("given", ["name: '${{ env.UNSET }}'", "overwrite: ''", "overwrite: yes"])
def test_an_input_that_the_real_upload_refuses_does_not_fall_back_on_its_default(project, given):
    steps = (
        f"- run: touch file\n- {{uses: actions/upload-artifact@v4, with: {{path: file, {given}}}}}"
    )
    assert given.partition(":")[0] in project.run_steps(steps, status=1).out.partition("Error:")[2]


def test_a_pattern_may_begin_with_any_folders(project):
    steps = """
        - run: touch file
        - {uses: actions/upload-artifact@v4, with: {path: file, name: wheel}}
        - {uses: actions/download-artifact@v4, with: {path: out, pattern: "**/*"}}
        - run: ls out/wheel >> "$TRACE"
    """
    assert project.run_steps(steps).trace == ["file"]
