import numpy as np
import pytest
from markdown_it import MarkdownIt

from benchmarks.alarms import failure_rate
from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.checkouts import PairedRun
from hotlap.bench.compare.comparison import judge
from hotlap.bench.compare.gate import CompareRequest, compare
from hotlap.bench.compare.metrics import GateRules
from hotlap.bench.compare.remeasure import confirm
from hotlap.bench.compare.significance import holm
from hotlap.bench.formats.sweep_folder import save_sweep
from hotlap.bench.results import Cell, CellResult, Sweep, metric
from hotlap.common.errors import HotlapError


def result(status="pass", model="m", kind="performance", settings=None, **facts):
    fields = {name: facts.pop(name) for name in list(facts) if name in CellResult.__struct_fields__}
    metrics = {
        name: metric(name, float(np.median(found)), tuple(found) if np.ndim(found) else ())
        for name, found in facts.items()
    }
    return CellResult(Cell(model=model, kind=kind, **settings or {}), status, metrics, **fields)


def accuracy(status="pass", **facts):
    return result(status, kind="accuracy", **facts)


@pytest.fixture
def gate(tmp_path):
    def gate(base, new, rules=None, left_out=(), **options):
        for name, results in (("base", base), ("new", new)):
            save_sweep(Sweep(results=tuple(results), left_out=left_out), tmp_path / name)
        question = CompareRequest(
            f"{tmp_path}/base", f"{tmp_path}/new", rules or GateRules(), **options
        )
        return compare(question, pytest.fail)[0]

    return gate


def verdicts(comparison):
    return [one.verdict for one in comparison.findings if one.verdict not in ("same", "not_gated")]


PRINT = {"outputs": {"logits": (0.5, 0.1)}, "tolerance": 0.001}


@pytest.mark.parametrize(
    ("base", "new", "expected", "passes"),
    [
        (result(abs_latency=100), result(abs_latency=105), [], True),
        (result(abs_latency=100), result(abs_latency=106), ["regressed"], False),
        (result(abs_latency=100), result(abs_latency=50), ["improved"], True),
        (result(speedup=2), result(speedup=1.8), ["regressed"], False),
        (result(speedup=2, abs_latency=10), result(speedup=1.5, abs_latency=9), ["improved"], True),
        (result(tokens_per_sec=100), result(tokens_per_sec=90), ["regressed"], False),
        (result(errors=0), result(errors=2), ["regressed"], False),
        (result(compilation_latency=10), result(compilation_latency=20), [], True),
        (result(time=1, load_time=1), result(time=1), ["vanished"], False),
        (result(time=1, batch_size=2), result(time=2, batch_size=4), ["not_compared"], True),
        (result(time=1), result("OOM"), ["crashed"], False),
        (result(time=1), result("skipped"), ["vanished"], False),
        (result("OOM"), result("timeout"), ["still_failing"], True),
        (result("skipped"), result("OOM"), ["crashed"], False),
        (accuracy(), accuracy("fail_accuracy"), ["lost_accuracy"], False),
        (accuracy(), accuracy("pass_due_to_skip"), ["lost_accuracy"], False),
        (accuracy("fail_accuracy"), accuracy("fail_to_run"), ["crashed"], False),
        (accuracy("fail_to_run", graph_breaks=0), accuracy(graph_breaks=4), ["fixed"], True),
        (accuracy(graph_breaks=0), accuracy(graph_breaks=1), ["graph_breaks"], False),
        (accuracy(graph_breaks=2), accuracy(graph_breaks=1), ["improved"], True),
        (accuracy(**PRINT), accuracy(outputs={"logits": (0.5005, 0.1)}), [], True),
        (accuracy(**PRINT), accuracy(outputs={"logits": (0.5, 0.2)}), ["lost_accuracy"], False),
        (
            result(speedup=2, abs_latency=[10, 10]),
            result(speedup=1, abs_latency=[10.1] * 2),
            [],
            True,
        ),
        (result(abs_latency=1, time=1), result(time=1, seconds=1), ["vanished"], False),
        (result(time=[9, 10, 11]), result(time=[5, 11, 30]), ["unsure"], True),
        (result(time=[9.9, 10, 10.1]), result(time=[10.9, 11, 11.1]), ["regressed"], False),
    ],
)
def test_verdicts(gate, base, new, expected, passes):
    comparison = gate([base], [new])
    assert (verdicts(comparison), comparison.passed) == (expected, passes)


def test_a_missing_cell_has_vanished_unless_it_was_left_out(gate):
    kept, other = result(time=1), result(model="other", time=1)
    assert verdicts(gate([kept, other], [kept])) == ["vanished"]
    assert verdicts(gate([kept], [])) == ["vanished"]
    assert gate([kept, other], [kept], only=["m"]).passed
    shard = gate([kept, other], [kept], left_out=(other.cell,))
    assert shard.passed
    assert any("left out 1 of BASE's cells" in note for note in shard.notes)
    assert not gate([kept, other], [kept], GateRules(strict=True), (other.cell,)).passed


@pytest.mark.parametrize(
    ("better", "names"),
    [
        ("higher", "tokens_per_s tok_s items/ms imagesPerSec bytes_per_second TFLOPS f1_score qps"),
        (
            "lower",
            "ms_per_token latency_per_section accuracy_loss errors_per_sec score_time p99_us",
        ),
        ("neither", "members timestamp widgets"),
    ],
)
def test_a_name_gives_the_direction(better, names):
    assert [name for name in names.split() if metric(name, 1).better != better] == []


def test_what_is_not_ruled_out_is_unsettled_and_fails_when_strict(gate):
    other = result(model="other", time=1)
    for base, new, left_out in [
        ([result(time=[9, 10, 11])], [result(time=[5, 11, 30])], ()),
        ([result(time=1, batch_size=2)], [result(time=2, batch_size=4)], ()),
        ([result(speedup=2)], [result(abs_latency=9)], ()),
        ([result(widgets=2)], [result(widgets=9)], ()),
        ([other], [other, result(time=9)], (result().cell,)),
    ]:
        comparison = gate(base, new, left_out=left_out)
        assert (comparison.passed, comparison.unsettled) == (True, [result().cell])
        assert not gate(base, new, GateRules(strict=True), left_out).passed
    assert gate(
        [result(speedup=2, abs_latency=9)], [result(speedup=2)], GateRules(strict=True)
    ).passed


def confirmed(base, new):
    """Each side's further processes give these values."""

    def side(values):
        left = iter(values)
        return lambda _: [result(time=next(left))]

    pairs = [Pair(result().cell, [result(time=100)], [result(time=104)])]
    paired = PairedRun(side(base), side(new))
    return confirm(judge(pairs, GateRules()), pairs, paired, GateRules(), len(base), print)[
        0
    ].verdict


def test_confirm_sees_through_shared_noise_and_admits_the_rest():
    minutes = [100, 140, 110, 160, 90, 130]
    assert confirmed(minutes, [1.12 * one for one in minutes]) == "regressed"
    assert confirmed(minutes, minutes) == "same"
    assert confirmed(minutes, minutes[::-1]) == "unsure"


def test_one_crash_among_repeats_is_a_crash(gate):
    assert verdicts(gate([result(time=1)], [result(time=1), result("OOM")])) == ["crashed"]


def test_scatter_between_processes_outweighs_tight_samples(gate):
    def processes(*levels):
        return [result(time=[level] * 50) for level in levels]

    assert verdicts(gate(processes(90, 100, 110), processes(98, 108, 118))) == ["unsure"]
    assert verdicts(gate(processes(99, 100, 101), processes(107, 108, 109))) == ["regressed"]


def test_gating_can_be_chosen(gate):
    base = [result(compilation_latency=10, widgets=1, time=1), accuracy(**PRINT)]
    new = [result(compilation_latency=20, widgets=2, time=2), accuracy(outputs={"other": (1.0,)})]
    gated = {
        "compilation_latency": None,
        "widgets": "lower",
        "time": "neither",
        "speedup": "neither",
    }
    found = gate(base, new, GateRules(gated=gated | {"outputs": "neither"})).findings
    assert {one.metric for one in found if one.fails} == {"compilation_latency", "widgets"}
    with pytest.raises(HotlapError, match='did you mean "widgets"'):
        gate(base, new, GateRules(gated={"widget": "lower"}))


def test_other_hardware_is_never_compared_in_silence(gate):
    a100, h100 = result(time=2, hardware="A100"), result(time=1, hardware="H100")
    with pytest.raises(HotlapError, match="ran on A100 and then on H100"):
        gate([a100], [h100])
    assert "A100 and then on H100" in gate([a100], [h100], any_hardware=True).notes[0]
    assert verdicts(gate([a100, h100], [a100])) == []
    assert "hardware of BASE is not recorded" in gate([result(time=1)], [h100]).notes[0]
    cpu, cuda = (result(time=1, settings={"device": name}) for name in ("cpu", "cuda"))
    with pytest.raises(HotlapError, match=r"different hardware.*--ignore device"):
        gate([cpu], [cuda])
    assert gate([cpu], [cuda], ignored=["device"]).passed
    assert gate([result(time=1)], [cuda]).passed


def test_holm_adjusts_for_the_number_of_tests():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize(
    ("noise", "drift", "cells", "way"),
    [
        (0.01, 0, 10, "one process"),
        (0.02, 0, 4, "--processes 5"),
        (0.03, 0, 2, "--confirm, commands"),
        (0.01, 0.08, 2, "--confirm"),
    ],
)
def test_alarms_are_rare_and_a_tenth_is_caught(noise, drift, cells, way):
    assert failure_rate(noise, 0, cells, way, trials=60, drift=drift) <= 1 / 20
    assert failure_rate(noise, 0.1, cells, way, trials=60, drift=drift) >= 0.9


def test_the_command_prints_and_writes_reports_in_which_names_stay_text(project):
    name = "<img src=x>|*a* \x1b[2J@team"
    project.write("base.csv", f"name,abs_latency\n{name},10\nb,40\n")
    project.write("new.csv", f"name,abs_latency\n{name},40\nb,40\n")
    reports = ("--markdown", "r.md", "--html", "r.html")
    outcome = project.hotlap("bench", "compare", "base.csv", "new.csv", *reports)
    assert outcome.status == 1
    assert "all abs_latency 2 20 ms 40 ms +100.0%" in " ".join(outcome.out.split())
    assert "Failed: 1 slower, 1 same" in outcome.out
    assert "\x1b" not in outcome.out
    rendered = MarkdownIt("commonmark").enable("table").render((project.root / "r.md").read_text())
    page = (project.root / "r.html").read_text()
    for html in (rendered, page):
        assert "&lt;img src=x&gt;|*a*" in html
        assert "<img" not in html
    assert "@team" not in rendered
    assert page.count("<svg") == 2
    arguments = ("bench", "compare", "base.csv", "new.csv", "--threshold=400", "--markdown", "r.md")
    summary = project.root / "r.md"
    lenient = project.hotlap(*arguments, "--json", env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert (lenient.status, lenient.json["passed"]) == (0, True)
    assert summary.read_text().count("### ") == 2
    project.hotlap(*arguments)  # Any other file is replaced.
    assert summary.read_text().count("### ") == 1
    vague = project.hotlap("bench", "compare", "base.csv", "new.csv", "--threshold=0.05")
    assert (vague.status, "write 0.05% or 5%" in vague.err) == (2, True)
