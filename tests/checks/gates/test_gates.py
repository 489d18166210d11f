import io
import os
import shutil
import tarfile
import zipfile

import pytest

from hotlap.checks.gates.size import (
    Growth,
    Measurement,
    judge_size,
    measure_all,
    parse_growth,
    unversioned_name,
)
from hotlap.common.errors import HotlapError
from tests.project import job


def wheel(project, version, folder="dist", **members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"pkg-{version}.dist-info/METADATA", "x" * 100)
        for name, size in members.items():
            archive.writestr(f"pkg/{name}.so", b"\0" * size)
    shutil.rmtree(project.root / folder, ignore_errors=True)
    project.write(f"{folder}/pkg-{version}-py3-none-any.whl", content.getvalue())


def test_clean_tree_lists_what_was_dirtied(project):
    for name in ("changed", "gone", "touched"):
        project.write(name, "1")
    project.write(".gitignore", "*.pyc")
    project.commit()
    project.write("a.pyc", "")
    project.write("touched", "1")
    assert project.hotlap("assert", "clean-tree").status == 0
    project.write("changed", "2")
    (project.root / "gone").unlink()
    for name in ("out/x\n::stop-commands::y", "third_party/z/a", "out/r.xml", os.fsdecode(b"\xff")):
        project.write(name, "")
    arguments = ("assert", "clean-tree", "--ignore", "third_party", "--ignore", "*.xml")
    project.root /= "out"
    outcome = project.hotlap(*arguments, env={"GITHUB_ACTIONS": "true"})
    assert outcome.status == 1
    *listed, annotation = outcome.out.splitlines()[1:]
    assert [line.split() for line in listed] == [
        ["modified", "changed"],
        ["deleted", "gone"],
        ["untracked", "out/x\\n::stop-commands::y"],
        ["untracked", "\\xff"],
    ]
    assert annotation.startswith("::error title=The working tree is dirty::changed, gone")
    assert len(project.hotlap(*arguments, "--json").json["files"]) == 4
    project.root = project.shared
    outcome = project.hotlap("assert", "clean-tree")
    assert outcome.status == 2 and "is not in a git repository" in outcome.err


def test_size_against_a_given_file_names_the_members_that_grew(project):
    wheel(project, "1.0", "old", core=10_000, ops=5_000)
    wheel(project, "1.1.dev3+g1a2b", core=10_000, ops=8_000, extra=1_000)
    gate = ("assert", "size", "dist/*.whl", "--baseline", "old/*.whl")
    assert project.hotlap(*gate, "--max", "50MB", "--max-growth", "30%").status == 0
    outcome = project.hotlap(*gate, "--max-growth", "5%")
    assert outcome.status == 1 and "which is too much" in outcome.out
    assert [line.split() for line in outcome.out.splitlines()[2:]] == [
        ["+2.9", "KiB", "pkg/ops.so"],
        ["+1000", "B", "pkg/extra.so", "(new)"],
    ]
    outcome = project.hotlap(*gate[:-1], "old", "--max-growth", "30%")
    assert outcome.status == 2 and "--baseline 'old/*'" in outcome.err
    outcome = project.hotlap("assert", "size", "dist/*.whl", "--max", "10KB", "--json")
    assert outcome.status == 1 and outcome.json["files"][0]["largest"][0]["name"] == "pkg/core.so"
    outcome = project.hotlap("assert", "size", "dist/*.zip", "--max", "1MB")
    assert outcome.status == 2 and 'nothing matches "dist/*.zip"' in outcome.err


def test_size_in_a_job_is_compared_with_the_default_branch_alone(project):
    steps = "- uses: actions/checkout@v4\n- run: hotlap assert size 'dist/*.whl' --max-growth 5%"
    project.workflow(job(steps))
    wheel(project, "1.0", ops=5_000)
    project.commit()
    assert "was not checked" in project.run().text
    project.git("switch", "-qc", "topic")
    wheel(project, "1.1", ops=9_000)
    project.commit()
    assert "pkg/ops.so" in project.run(status=1).text
    gate = ("assert", "size", "dist/*.whl", "--max-growth", "5%")
    assert project.hotlap(*gate).status == 1
    project.git("switch", "-qC", "main")
    assert [project.hotlap(*gate).status for _ in range(2)] == [1, 1]
    project.commit()
    assert project.hotlap(*gate).status == 0


@pytest.mark.parametrize(
    ("name", "lasting"),
    [
        (
            "torch-2.1.0a0+git1c2d-cp310-cp310-linux_x86_64.whl",
            "torch-*-cp310-cp310-linux_x86_64.whl",
        ),
        ("torch-2.5.0.dev20240901+cu124-cp310-none-any.whl", "torch-*+cu124-cp310-none-any.whl"),
        ("torch-2.5.0+rocm6.1.git12ab-py3-none-any.whl", "torch-*+rocm6.1-py3-none-any.whl"),
        ("pkg-1.2.dev3+g1a.d2024.tar.gz", "pkg-*.tar.gz"),
        ("pkg-1.2+g1a.dist-info/RECORD", "pkg-*.dist-info/RECORD"),
        ("model-7b.onnx", "model-7b.onnx"),
    ],
)
def test_a_name_lasts_from_version_to_version(name, lasting):
    assert unversioned_name(name) == lasting


def test_limits_are_inclusive_and_a_bare_growth_is_refused():
    def holds(size, limit=None, growth=None):
        return judge_size(Measurement("a", size), Measurement("a", 1000), limit, growth).holds

    assert holds(1050, 1050, parse_growth("5%")) and not holds(1051, growth=parse_growth("5 %"))
    assert holds(3000, growth=parse_growth("2KB")) and not holds(1001, growth=parse_growth("0"))
    assert not holds(1, limit=0) and parse_growth("1.5MiB") == Growth(bytes=3 << 19)
    for text in ("5", "5 ", "0.05", "-5%", "nan%", ""):
        with pytest.raises(ValueError):
            parse_growth(text)


def test_tars_folders_and_damaged_archives(tmp_path):
    (tmp_path / "pkg-1.0").mkdir()
    (tmp_path / "pkg-1.0" / "a").write_bytes(b"x" * 70)
    with tarfile.open(tmp_path / "pkg-1.0.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "pkg-1.0", "pkg-1.0")
    folder, packed = measure_all([f"{tmp_path}/pkg*"])
    assert (folder.size, folder.members, packed.members) == (70, {"a": 70}, {"pkg-*/a": 70})
    for name in ("cut.whl", "cut.tar.gz"):
        (tmp_path / name).write_bytes((tmp_path / "pkg-1.0.tar.gz").read_bytes()[:60])
        with pytest.raises(HotlapError, match=f"cannot measure .*{name}"):
            measure_all([str(tmp_path / name)])
