"""Small workflows, each with the result that GitHub's documentation or its runner's source gives.

A case has `key: value` lines, then files under `-- path --` lines. `-- trace --` holds the lines
that its steps must append to $TRACE. One with `needs: sandbox` holds only in a sandbox.
"""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.project import USERS, Project
from tests.server.serving import Server

CASES = sorted(Path(__file__).with_name("cases").glob("*.case"))
NEED_A_SANDBOX = {"jobs-do-not-share-ports"}


@pytest.mark.parametrize(
    ("place", "path"),
    [
        pytest.param(place, path, id=f"{place}-{path.stem}")
        for place in ("no sandbox", *USERS)
        for path in CASES
        if place in USERS or "\nneeds: sandbox\n" not in path.read_text()
    ],
)
def test_case_gives_githubs_result(project, place, path):
    if place in USERS:
        project.use_sandbox(place)
    else:
        project.env["HOTLAP_ISOLATION"] = "none"
    head, *rest = re.split(r"^-- (.+) --\n", path.read_text(), flags=re.MULTILINE)
    files = dict(zip(rest[::2], rest[1::2], strict=True))
    keys = re.findall(r"^(\w+): (.*)$", head, flags=re.MULTILINE)
    if place == "no sandbox" and path.stem in NEED_A_SANDBOX:
        project.use_sandbox()
    expected = files.pop("trace").splitlines()
    if any(name.endswith(".js") for name in files) and not shutil.which("node"):
        pytest.skip("needs node")
    for name, text in files.items():
        project.write(name, text.encode())
    project.commit("Add files")

    outcome = project.finish(project.start_run(*shlex.split(dict(keys).get("args", "push"))))

    in_order = sorted if ("order", "any") in keys else list
    assert in_order(outcome.trace) == in_order(expected), outcome.text
    assert (outcome.status == 0) == (("result", "failure") not in keys), outcome.text
    assert all(text in outcome.text for key, text in keys if key == "shown")
    assert not any(text in outcome.text for key, text in keys if key == "hidden")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("server")) as own:
        own.commit()
        yield Server(own, '[[runners]]\nlabels = ["ubuntu-latest"]\ndevices = 0').start()


@pytest.mark.xdist_group("cases")
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case_gives_the_same_result_on_the_embedded_server(server, project, path):
    project.trace_file = server.project.trace_file
    project.trace_file.write_text("")
    project.start_run = partial(project.start_run, "--remote", env=server.client_env)

    test_case_gives_githubs_result(project, "on the server", path)
