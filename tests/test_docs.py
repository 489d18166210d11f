"""The manual's commands, settings and links work, and its guides print what they show."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from hotlap.cli import main
from hotlap.server.settings import load_server_settings
from tests.shared import ROOT

DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# Commits, durations, and which of the GPUs a job got.
VARYING = re.compile(r"\b[0-9a-f]{7,}\b|(\d+m)?[\d.]+s\b|(?<=using GPU-)\d")


def blocks(page, language=r"\w*"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def commands(page):
    quoted = re.findall(r"`(hotlap [a-z-][^`]*)`", prose(page))
    written = "\n".join(blocks(page, "(?:sh|console|yaml)")).replace("\\\n", " ")
    for line in (*quoted, *re.findall(r"(?m)(?:^|[ (/])(hotlap [a-z].*)", written)):
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(words)


def unknown_part(words):
    command = main._hotlap
    for word in words[1:]:
        if word in ("--", "|", "||", "&&", ">", ";", ")"):
            break
        context = click.Context(command)
        if re.match(r"--?[A-Za-z]", word):
            flags = {
                flag
                for one in command.get_params(context)
                for flag in (*one.opts, *one.secondary_opts)
            }
            if word.partition("=")[0] not in flags:
                return word
        elif isinstance(command, click.Group):
            if word not in command.list_commands(context):
                return word
            command = command.get_command(context, word)
    return None


@every_page
def test_every_command_and_flag_exists(page):
    assert [
        (" ".join(words), part) for words in commands(page) if (part := unknown_part(words))
    ] == []


def test_a_wrong_command_or_flag_would_be_found():
    assert unknown_part(["hotlap", "tests", "flakey"]) == "flakey"
    assert unknown_part(["hotlap", "bench", "run", "suite.toml", "--shards=2"]) == "--shards=2"
    assert sum(len(list(commands(page))) for page in PAGES) > 100


@every_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", prose(target))
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]


@every_page
def test_the_settings_are_accepted(page, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("HOTLAP_CONFIG", str(file := tmp_path / "hotlap.toml"))
    for text in blocks(page, "toml"):
        if "suites" in tomllib.loads(text):
            continue
        file.write_text(text)
        assert load_server_settings().files == (file,)


def test_the_benchmark_suites_are_accepted(project):
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    suites = [text for text in texts if "suites" in tomllib.loads(text)]

    assert suites
    for text in suites:
        done = project.hotlap("bench", "run", project.write("suite.toml", text), "--list")
        assert done.status == 0, done.text


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text())

    assert {ROOT / path for path in linked} == set(DOCS)


def steps(guide):
    """Each command of a guide with the output that it shows. A file to write is a command too."""
    text = (ROOT / f"docs/guides/{guide}.md").read_text()
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
                yield command.replace("   # exits with 1", " && exit 9 || [ $? = 1 ]"), shown
        elif name := re.match(r"# (\S+)\n", block):
            yield f"printf %s {shlex.quote(block)} > {name[1]}", ""


def missing_lines(shown, printed):
    def comparable(text):
        return [VARYING.sub("#", " ".join(line.split())) for line in text.splitlines()]

    return [line for line in comparable(shown) if line not in ("", "…", *comparable(printed))]


def follow(project, steps):
    """Runs the steps in one shell, and checks each one's status and output."""
    script = "".join(f"{command}\nprintf '\\0'\n" for command, _ in steps)
    path = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=ROOT,
        env=project.env | {"PATH": path, "TMPDIR": str(project.scratch)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    for (command, shown), printed in zip(steps, done.stdout.split("\0")[:-1], strict=True):
        assert missing_lines(shown, printed) == [], f"{command}\n{printed}"
    return done


def test_wrong_output_would_be_found():
    printed = "run 1 at 915725f  7.3s\n2 passed\n"

    assert missing_lines("run 1 at 3308d24  1.0s\n…\n3 passed\n", printed) == ["3 passed"]


def test_getting_started_does_what_it_says(project):
    done = follow(project, [*steps("getting-started"), *steps("debugging")])

    assert "Cause (import): ModuleNotFoundError: No module named 'torchh'" in done.stdout
    assert "Spirals: success, resumed" in done.stdout
    assert list((project.scratch / "trained").rglob("model.json"))


# The other guides depend on timings, or serve on a fixed port.
@pytest.mark.parametrize(
    "guide",
    [
        "from-act",
        "local-changes",
        "sharing-gpus",
        "sharding-tests",
        "flaky-tests",
        "affected-tests",
        "warm-runs",
    ],
)
def test_a_guide_does_what_it_says(guide, project):
    project.show_devices()
    making_the_example = list(steps("getting-started"))[:2]
    own = list(steps(guide))

    assert any(shown for _, shown in own)
    follow(project, making_the_example + own)


def test_a_copy_of_the_state_folder_carries_test_history(project):
    project.write("test_broken.py", "def test_broken(): assert False")
    project.commit()
    env = {"PATH": f"{Path(sys.executable).parent}:{project.env['PATH']}"}
    assert "(new)" in project.hotlap("test", env=env).text

    restored = project.home.rename(project.scratch / "restored")
    project.git("switch", "-qc", "feature")
    done = project.hotlap("test", env=env | {"HOTLAP_HOME": str(restored)})

    assert "(also failing on the default branch)" in done.text
