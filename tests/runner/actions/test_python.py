import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from hotlap.runner.actions.builtin.versions import PythonRequest, satisfies, versions_in
from hotlap.sandbox.inside.tasks import pythons
from tests.project import job
from tests.reference.stand_ins import wheel

HERE = "{}.{}".format(*sys.version_info)


@pytest.mark.parametrize(
    ("wanted", "accepted"),
    [
        ("3.1", []),
        ("3.10", ["3.10.4"]),
        ("3.x", ["3.9.1", "3.10.4", "3.12.0"]),
        (">=3.9.2 <3.12", ["3.10.4"]),
        (">=3.9, !=3.10.*", ["3.9.1", "3.12.0"]),
        ("3.9 - 3.10 || 3.12.0", ["3.9.1", "3.10.4", "3.12.0"]),
        ("~3.10.1", ["3.10.4"]),
        ("^3.10", ["3.10.4", "3.12.0"]),
        ("~=3.9.0", ["3.9.1"]),
    ],
)
def test_version_ranges(wanted, accepted):
    assert [v for v in ("3.9.1", "3.10.4", "3.12.0") if satisfies(v, wanted)] == accepted


@pytest.mark.parametrize(
    ("text", "for_uv"),
    [
        ("3.13t", "cpython@3.13+freethreaded"),
        ("pypy-3.10-v7.3.17", "pypy@3.10"),
        ("3.x", "cpython@3"),
    ],
)
def test_requests_name_an_implementation(text, for_uv):
    assert PythonRequest.parse(text, freethreaded=False, prereleases=False).for_uv() == for_uv


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".python-version", "# pinned\r\n3.12.1/envs/ml\r\n", ["3.12.1"]),
        ("pyproject.toml", '[project]\nrequires-python = ">=3.10"', [">=3.10"]),
        (".tool-versions", "node 20\npython 3.11.7", ["3.11.7"]),
    ],
)
def test_version_files(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text, "utf-8-sig")
    assert versions_in(tmp_path / name) == expected


def test_each_kind_of_installed_python_makes_an_installation_of_its_own(tmp_path):
    found = pythons.find([f"{sys.base_prefix}/bin", "/usr/bin"])
    assert found
    for number, interpreter in enumerate(one for one in found if one["version"].startswith("3")):
        prefix = tmp_path.resolve() / f"with space {number}"
        has_pip = pythons.install(interpreter, str(prefix))
        script = "import ssl, sys; print(sys.prefix)"
        assert (
            subprocess.check_output([prefix / "bin/python", "-c", script], text=True)
            == f"{prefix}\n"
        )
        if has_pip:
            assert str(prefix) in subprocess.check_output([prefix / "bin/pip", "-V"], text=True)


def test_setup_python_gives_a_throwaway_python_with_pip(project):
    outcome = project.run_steps(f"""
        - {{id: p, uses: actions/setup-python@v5, with: {{python-version: "{HERE}"}}}}
        - shell: bash -el {{0}}
          run: |
            test "$(command -v python)" = "${{{{ steps.p.outputs.python-path }}}}"
            test "$pythonLocation" = "$Python_ROOT_DIR"
            pip3 -V | grep -F "$pythonLocation"
            python -c 'import msgspec' 2> /dev/null || echo "none of the user's packages" >> "$TRACE"
            python -c 'import sys; print(*sys.version_info[:2], sep=".")' >> "$TRACE"
    """)
    assert outcome.trace == ["none of the user's packages", HERE]


def test_coverage_leaves_out_the_standard_library(project, package_index):
    project.leave_unmeasured()
    outcome = project.run_steps(f"""
        - {{uses: actions/setup-python@v5, with: {{python-version: "{HERE}"}}}}
        - run: |
            pip install coverage; echo 'import fractions' > own.py; coverage run own.py
            coverage report | grep -o '^[^ ]*[.]py' >> "$TRACE"
    """)
    assert outcome.trace == ["own.py"]


def test_a_python_that_cannot_be_had_fails_with_what_is_here(project):
    steps = "- {uses: actions/setup-python@v5, with: {python-version: 3.10}}"
    outcome = project.run_steps(steps, "--offline", status=1)
    assert (
        "Python 3.1 is not installed (found: " in outcome.out and "put it in quotes" in outcome.out
    )


def test_pips_cache_is_kept_by_the_requirements_hash(project):
    project.write("requirements.txt", "")
    steps = f"""
        - uses: actions/checkout@v4
        - {{id: p, uses: actions/setup-python@v5, with: {{python-version: "{HERE}", cache: pip}}}}
        - run: |
            mkdir -p "$(pip cache dir)"; cd "$(pip cache dir)"
            echo ${{{{ steps.p.outputs.cache-hit }}}} $(ls) >> "$TRACE"; touch wheel
    """
    assert project.run_steps(steps).trace == ["false"]
    assert project.run().trace == ["true wheel"]


def test_poetrys_environment_in_the_project_is_restored_with_a_hit(project):
    """A script stands in for Poetry, with the answers that Poetry 2 gives."""
    project.write("app/poetry.lock", "")
    project.write(
        "bin/poetry",
        """
        #!/bin/sh
        case "$*" in
          "config virtualenvs.path") echo "$POETRY_CACHE_DIR/virtualenvs" ;;
          "config virtualenvs.in-project") echo true ;;
          "env use "*) mkdir -p .venv ;;
        esac
        """,
    )
    steps = f"""
        - uses: actions/checkout@v4
        - run: echo "$PWD/bin" >> "$GITHUB_PATH"
        - {{id: p, uses: actions/setup-python@v5, with: {{python-version: "{HERE}", cache: poetry}}}}
        - run: echo ${{{{ steps.p.outputs.cache-hit }}}} $(ls app/.venv) >> "$TRACE"; touch app/.venv/torch
    """
    assert project.run_steps(steps).trace == ["false"]
    assert project.run().trace == ["true torch"]


def test_setup_python_without_a_version_changes_nothing(project):
    where = '- run: echo "$PATH $pythonLocation" >> "$TRACE"\n'
    outcome = project.run_steps(
        where + "- {uses: actions/setup-python@v5, with: {cache: pip}}\n" + where
    )
    assert outcome.trace[0] == outcome.trace[1] and "the Python on PATH is used" in outcome.out


def test_v6_installs_the_packages_that_it_is_given(project):
    wheel(project.shared, "greet", "1", "print('hello')")
    outcome = project.run_steps(f"""
        - uses: actions/setup-python@v6
          with: {{python-version: "{HERE}", pip-install: --no-index -f {project.shared} greet}}
        - run: python -c 'import greet' >> "$TRACE"
    """)
    assert outcome.trace == ["hello"]


def test_setup_uv_takes_paths_from_the_home_and_the_working_directory(project):
    steps = """
        - run: mkdir app
        - uses: astral-sh/setup-uv@v7
          with: {working-directory: app, tool-dir: ~/tools, tool-bin-dir: bin, cache-local-path: ~/c}
        - run: echo "${UV_TOOL_DIR#$HOME} ${UV_TOOL_BIN_DIR#$PWD} ${UV_CACHE_DIR#$HOME}" >> "$TRACE"
    """
    project.use_sandbox()
    assert project.run_steps(steps).trace == ["/tools /app/bin /c"]


@pytest.mark.parametrize(
    "choice",
    ['echo "UV_CACHE_DIR=$PWD/mine" >> "$GITHUB_ENV"', """echo 'cache-dir = "mine"' > uv.toml"""],
)
def test_setup_uv_caches_the_folder_that_the_workflow_or_the_project_chose(project, choice):
    steps = f"""
        - run: {choice}
        - {{uses: astral-sh/setup-uv@v7, with: {{enable-cache: true}}}}
        - run: |
            mkdir -p mine; test "$(uv cache dir)" -ef mine
            echo $(ls mine | grep wheel) . >> "$TRACE"; touch mine/wheel
    """
    assert project.run_steps(steps).trace == ["."]
    assert project.run().trace == ["wheel ."]


def test_setup_uv_takes_one_python_from_tool_versions_from_v10(project):
    steps = ""
    for release, python in [("v9", "3.11"), ("v10", "3.11 3.12"), ("v10", "v3.11 # ours")]:
        steps += f"""
        - run: "echo 'python {python}' > .tool-versions"
        - {{uses: astral-sh/setup-uv@{release}, with: {{version: latest, version-file: .tool-versions}}}}
        - run: echo "[$UV_PYTHON]" >> "$TRACE"
        """
    assert project.run_steps(steps).trace == ["[]", "[]", "[3.11]"]


@pytest.mark.parametrize(
    ("env", "folder"), [("{}", "~/.cache/pip"), ("{PIP_CACHE_DIR: /tmp/wheels}", "/tmp/wheels")]
)
def test_pips_cache_stays_where_pip_has_it(project, env, folder):
    project.use_sandbox()
    project.write("requirements.txt", "")
    steps = f"""
        - uses: actions/checkout@v4
        - {{uses: actions/setup-python@v5, with: {{python-version: "{HERE}", cache: pip}}}}
        - run: mkdir -p "$(pip cache dir)"; cd {folder}; echo has $(ls) >> "$TRACE"; touch "$(pip cache dir)/wheel"
    """
    project.workflow(job(steps, env=env))
    assert project.run().trace == ["has"]
    shutil.rmtree(project.home / "downloads")
    assert project.run().trace == ["has wheel"]


def test_user_installs_put_commands_in_home_and_the_users_own_packages_are_hidden(project):
    project.use_sandbox("plain")
    project.write(f"../home/.local/lib/python{HERE}/site-packages/mine.py", "")
    wheel(project.shared, "greet", "1", "def main(): print('hello')")
    with zipfile.ZipFile(next(project.shared.glob("*.whl")), "a") as archive:
        archive.writestr(
            "greet-1.dist-info/entry_points.txt", "[console_scripts]\ngreet=greet:main"
        )
    outcome = project.run_steps(f"""
        - {{uses: actions/setup-python@v5, with: {{python-version: "{HERE}"}}}}
        - run: |
            pip install --user --no-index --find-links {project.shared} greet
            (~/.local/bin/greet; greet; python -c 'import mine' || echo hidden) >> "$TRACE"
            pip list --user --format freeze >> "$TRACE"
    """)
    assert outcome.trace == ["hello", "hello", "hidden", "greet==1"]
    assert not (project.user_home / ".local/bin").exists()


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="needs the system's Python")
def test_the_systems_python_allows_user_installs_and_brings_none_of_its_packages(tmp_path):
    pythons.install(pythons.find(["/usr/bin"])[0], str(tmp_path))
    script = "import site, sys; print(site.ENABLE_USER_SITE, *sys.path)"
    argv, env = [tmp_path / "bin/python", "-c", script], {"PYTHONUSERBASE": str(tmp_path)}
    has_user_site, *path = subprocess.check_output(argv, env=env, text=True).split()
    packages = [folder for folder in path if folder.endswith("-packages")]
    assert has_user_site == "True" and packages
    assert all(folder.startswith(str(tmp_path)) for folder in packages)


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="needs the system's Python")
@pytest.mark.parametrize(("flag", "env"), [("--system", "{}"), ("", "{UV_SYSTEM_PYTHON: 1}")])
def test_uv_takes_the_systems_python_that_was_set_up_for_the_system(project, flag, env):
    project.use_sandbox()
    version = pythons.find(["/usr/bin"])[0]["version"]
    steps = f"""
        - {{uses: actions/setup-python@v5, with: {{python-version: "{version}"}}}}
        - uses: astral-sh/setup-uv@v7
        - run: uv pip uninstall {flag} pip && ! python -c 'import pip'
        - run: test -z "$UV_PYTHON"
    """
    project.workflow(job(steps, env=env))
    assert "- pip==" in project.run("--offline").out


def test_setup_uv_needs_no_network_and_activates_an_environment(project):
    steps = f"""
        - {{uses: actions/setup-python@v5, with: {{python-version: "{HERE}"}}}}
        - id: uv
          uses: astral-sh/setup-uv@v7
          with: {{version: ">=0.5", python-version: "{HERE}", activate-environment: true, enable-cache: true}}
        - run: |
            uv pip list
            uvx --version | grep -F "${{{{ steps.uv.outputs.uv-version }}}}"
            test "$(command -v python)" = "$PWD/.venv/bin/python"
            echo "$UV_PYTHON ${{{{ steps.uv.outputs.cache-hit }}}}" >> "$TRACE"
    """
    assert project.run_steps(steps, "--offline").trace == [f"{HERE} false"]
    assert project.run("--offline").trace == [f"{HERE} true"]


def test_uv_finds_pyenvs_newest_python_although_its_shim_refuses(project, tmp_path):
    """The installations are scripts that start this Python, and say that they were chosen."""
    name = f"python{HERE}"
    for path, script in {
        f"shims/{name}": "exit 127",
        f"versions/{HERE}.2/bin/{name}": "exit 1",
        f"versions/{HERE}.10/bin/{name}": f'echo asked >> "$TRACE"; exec {sys.executable} "$@"',
    }.items():
        (file := tmp_path / "pyenv" / path).parent.mkdir(parents=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
    steps = f"""
        - {{uses: astral-sh/setup-uv@v7, with: {{python-version: "{HERE}"}}}}
        - run: uv=$(command -v uv); PATH={tmp_path}/pyenv/shims "$uv" python find --no-managed-python
    """
    assert project.run_steps(steps, env={"PYENV_ROOT": f"{tmp_path}/pyenv"}).trace == ["asked"]


@pytest.mark.parametrize("name", ["Pipfile", ".python-version"])
def test_a_version_file_that_the_named_release_cannot_read_is_refused(project, name):
    project.write("Pipfile", f'[requires]\npython_version = "{HERE}"')
    project.write(".python-version", f"{HERE}\n3.10\n")
    steps = f"""
        - uses: actions/checkout@v4
        - {{uses: actions/setup-python@v5, with: {{python-version-file: {name}}}}}
    """
    assert f"reads such a {name} only from v6" in project.run_steps(steps, status=1).out


def test_uv_needs_its_working_directory(project):
    outcome = project.run_steps(
        "- {uses: astral-sh/setup-uv@v7, with: {working-directory: absent}}", status=1
    )
    assert "absent does not exist" in outcome.out
