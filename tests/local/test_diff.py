import pytest

from tests.project import USERS

STEPS = """
- {uses: actions/checkout@v4, with: {path: src, submodules: true}}
- working-directory: src
  env: {KEY: "${{ secrets.KEY }}"}
  run: |
    echo "KEPT=$KEY" >> "$GITHUB_ENV"
    sed -i s/ugly/neat/ code "with space" library/value
    printf '\\0\\1' > data; chmod +x code; rm junk; touch untracked
- run: exit 1
"""


@pytest.mark.parametrize("user", USERS)
def test_a_formatters_fixes_are_shown_and_brought_home(project, user):
    library = project.on_github("example/library")
    library.write("value", "ugly\n")
    library.commit()
    project.git("submodule", "add", "-q", "https://github.com/example/library", "library")
    for name in ("code", "data", "junk"):
        project.write(name, "ugly\n")
    project.commit()
    project.write("with space", b"ugly \xff\r\n")
    project.use_sandbox(user)
    project.run_steps(STEPS, "-s", "KEY=some-key", status=1)

    shown = project.hotlap("diff")
    assert "--- a/code\n+++ b/code\n@@ -1 +1 @@\n-ugly\n+neat\n" in shown.out
    assert "untracked" not in shown.out
    assert project.hotlap("shell", "-s", "KEY=new-key", "-c", "echo $KEPT").out == "new-key\n"

    project.write("library/value", "edited since\n")
    refused = project.hotlap("diff", "--apply")
    assert refused.status == 2 and "nothing was changed" in refused.err
    assert (project.root / "code").read_text() == "ugly\n"

    project.write("library/value", "ugly\n")
    applied = project.hotlap("diff", "--apply").out
    assert "Changed code, data, library/value, with space\nRemoved junk, which" in applied
    files = [(project.root / name).read_bytes() for name in ("data", "with space", "library/value")]
    assert files == [b"\0\1", b"neat \xff\r\n", b"neat\n"]
    assert (project.root / "code").stat().st_mode & 0o100 and not (project.root / "junk").exists()
    assert "already has" in project.hotlap("diff", "1", "a", "--apply").out


def test_files_that_a_sparse_checkout_left_out_are_no_changes(project):
    project.write("wanted/file", "")
    project.write("other/file", "")
    steps = "- {uses: actions/checkout@v4, with: {sparse-checkout: wanted}}\n- run: exit 1"
    project.run_steps(steps, status=1)
    shown = project.hotlap("diff", "--apply")
    assert (shown.status, shown.err) == (0, "hotlap: the job changed no tracked file\n")


def test_uncommitted_work_in_a_folder_that_the_job_removed_is_not_removed(project):
    for name in ("package/edited", "package/same", "code", "becomes-a-link"):
        project.write(name, "ugly\n")
    project.commit()
    project.write("package/edited", "a day's work\n")
    project.write("package/new", "never committed\n")
    script = "rm -r package; echo neat > code; ln -sf code becomes-a-link; exit 1"
    project.run_steps(f"- uses: actions/checkout@v4\n- run: {script}", status=1)
    spared = "Did not remove package/edited, package/new, where you have uncommitted work"
    assert project.hotlap("diff", "--apply").out.splitlines() == [
        "Changed becomes-a-link, code",
        "Removed package/same, which `git restore` can bring back",
        spared,
    ]
    left = {path.name: path.read_text() for path in project.root.glob("package/*")}
    assert left == {"edited": "a day's work\n", "new": "never committed\n"}
    assert project.hotlap("diff", "--apply").out.splitlines() == [spared]
