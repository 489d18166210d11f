import pytest
from markdown_it import MarkdownIt

from hotlap.common.errors import InvalidInput
from hotlap.runner.steps.workflow_commands import parse_command
from hotlap.testing.publish import publish
from hotlap.testing.quarantine import Quarantine, read_quarantine
from hotlap.testing.results import CaseAttempt, CaseResult, PastResults, SuiteReport

PASSED, FAILED = (
    CaseAttempt("passed"),
    CaseAttempt("failed", message="assert 1 == 2", details="trace"),
)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Gives the exit status, the printed lines, the workflow commands and the step summary."""
    monkeypatch.chdir(tmp_path)
    summary = tmp_path / "summary.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    env |= {"GITHUB_WORKSPACE": str(tmp_path.parent), "HOTLAP_JOB_DIR": str(tmp_path)}

    def run(results, known=None, muted=(), **facts):
        printed = []
        report = SuiteReport(results, **facts)
        status = publish(
            report, known or PastResults(), Quarantine(muted), env=env, echo=printed.append
        )
        lines = "\n".join(printed).splitlines()
        commands = list(filter(None, map(parse_command, lines)))
        return (
            status,
            [one for one in lines if not parse_command(one)],
            commands,
            summary.read_text(),
        )

    return run


def test_each_failure_is_marked_and_annotated(published, tmp_path):
    results = [CaseResult(name, (FAILED,), "t.py", 7) for name in ("main", "flake", "mine")]
    known = PastResults(flaky={"flake", "main"}, failing_on_default={"main"})
    status, lines, commands, summary = published(
        [*results, CaseResult("x", (FAILED, PASSED))], known
    )
    assert status == 1
    assert lines == [
        "FAILED mine (new): assert 1 == 2",
        "FAILED main (also failing on the default branch): assert 1 == 2",
        "FAILED flake (known flaky): assert 1 == 2",
        "FLAKY x (new, passed on a retry): assert 1 == 2",
        "3 failed, 1 flaky in 0.00s",
    ]
    assert [one.name for one in commands] == ["error"] * 3 + ["warning"]
    assert commands[0].properties == {
        "file": f"{tmp_path.name}/t.py",
        "line": "7",
        "title": "mine (new)",
    }
    assert "### Tests: 3 failed, 1 flaky" in summary and "`flake` (known flaky)" in summary


def test_quarantine_mutes_a_failure_and_says_when_a_test_can_leave(published):
    results = [
        CaseResult("q::bad", (FAILED,)),
        CaseResult("q::steady", (PASSED,)),
        CaseResult("q::soon", (PASSED,)),
    ]
    known = PastResults(passes_in_a_row={"q::bad": 19, "q::steady": 19, "q::soon": 18})
    status, lines, commands, _ = published(results, known, ["q"])
    assert status == 0 and [one.name for one in commands] == ["warning", "notice"]
    assert lines == [
        "FAILED q::bad (new, quarantined): assert 1 == 2",
        "Steady for 20 runs, and can leave .hotlap-quarantine: q::steady",
        "1 quarantined, 2 passed in 0.00s",
    ]
    assert published(results, known, ["q"], fault="a fixture crashed")[0] == 1


def test_names_and_messages_stay_text(published):
    nasty = "``` <img src=x> [a](b) **c**, 100%0A\n::add-mask::x ##[error]y \x1b[2J\r# h `"
    result = CaseResult(nasty, (CaseAttempt("failed", 0, nasty, f"```\n</details>\n{nasty}"),))
    _, lines, commands, summary = published([result], configuration=nasty, fault=nasty)
    assert [one.name for one in commands] == ["error"] and "100%0A" in commands[0].data
    assert "\x1b" not in "".join(lines) + summary
    page = MarkdownIt().render(summary)
    assert not any(tag in page for tag in ("<img", "<a ", "<strong>c", "<h1"))
    assert page.count("</details>") == 1 and "&lt;img src=x&gt;" in page


def test_a_flood_of_failures_stays_within_githubs_limits(published):
    huge = CaseAttempt("failed", 0, "word " * 2000, "line " * 2000)
    _, lines, commands, summary = published([CaseResult(f"t{n}", (huge,)) for n in range(500)])
    assert len(commands) == 10 and len(summary) < 1 << 20 and "And 300 more." in summary
    assert lines[-2:] == ["And 400 more.", "500 failed in 0.00s"]


def test_the_quarantine_list(tmp_path, monkeypatch):
    text = "# Why\r\n\r\na.py::test_x  # see [12]\r\n b.py::t[x #1] # odd\r\nslow/\r\n*::test_nccl*\r\n"
    (tmp_path / ".hotlap-quarantine").write_bytes(text.encode("utf-16"))
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    muted = [
        "a.py::test_x",
        "a.py::test_x[1]",
        "b.py::t[x #1]",
        "slow/c.py::t",
        "d.py::C::test_nccl_2",
    ]
    others = ["a.py::test_xy", "b.py::t[x]", "slower/c.py::t", "aXpy::test_x"]
    assert [test for test in muted + others if test in read_quarantine()] == muted
    (tmp_path / "below" / ".git").mkdir()
    assert muted[0] not in read_quarantine()
    (tmp_path / "all").write_text("a.py\n*\n")
    with pytest.raises(InvalidInput, match="all:2:1: this would mute every test"):
        read_quarantine(tmp_path / "all")
