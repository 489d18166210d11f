import tracemalloc

import pytest

from hotlap import HotlapError, load_workflow
from hotlap.common.errors import InvalidInput
from hotlap.workflow.parser import parse_workflow
from tests.project import job


def mistakes(text):
    with pytest.raises(InvalidInput) as raised:
        parse_workflow(text, "w.yml")
    return [str(problem) for problem in raised.value.problems]


def test_all_mistakes_come_together_each_with_its_place_and_fix():
    text = """\
on: [psuh]
jobs:
  build:
    runs-on: x
    if: secrets.A
    steps:
      - rnu: echo
  test:
    needs: biuld
    runs-on: x
    timeout-minutes: soon
"""
    found = mistakes(text)
    assert [line.split(": ")[0] for line in found] == [
        "w.yml:1:6", "w.yml:5:9", "w.yml:7:9", "w.yml:9:12", "w.yml:11:22"
    ]  # fmt: skip
    assert found[0].endswith('did you mean "push"?')
    assert found[1].endswith("expected one of: github, inputs, needs, vars")
    assert found[2].endswith('did you mean "run"?')
    assert found[3].endswith(
        'job "test" needs "biuld", which does not exist; did you mean "build"?'
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "expected a mapping"),
        ("on: push\njobs:\n\ta: 1", "indent with spaces"),
        ("on: push\n---\non: push", "second YAML document"),
        ("on: push\x00", "w.yml:1:9: invalid YAML: a control character"),
        (job("- if: !cancelled()\n  run: x"), "quote a value that starts with !"),
        (job("- run: x\n  shell: ${{ matrix.shell }}"), "an expression is not allowed"),
        (job("- run: ${{ success() }}"), "Unrecognized function: 'success'"),
        (job("- wait: later\n- id: later\n  run: x"), 'no earlier step has the id "later"'),
        (job("- parallel:\n  - wait-all:"), 'unexpected key "wait-all"'),
        (job("- uses: $/a@v1"), "cannot use"),
        (job("- run: x", env="{A: '${{ env.B }}'}"), "Unrecognized named-value: 'env'"),
        (job("- run: x", name="${{ hashFiles('a') }}"), "Unrecognized function"),
        (
            job("- run: x", concurrency="{group: g, queue: max, cancel-in-progress: true}"),
            "remove one",
        ),
        (job("- run: x", strategy="{matrix: {a: [1], exclude: [{b: 1}]}}"), "not a matrix key"),
        (job("- run: x", strategy=f"{{matrix: {{a: {list(range(257))}}}}}"), "more than 256 jobs"),
        (job("- run: x").replace("push", "{schedule: [{cron: '@daily'}]}"), "not a cron schedule"),
        (job("- run: x").replace("push", "{push: {branches: ['v[1']}}"), 'close the "["'),
    ],
)
def test_mistake_is_explained(text, expected):
    assert expected in "\n".join(mistakes(text))


def test_recent_syntax_is_accepted():
    workflow = parse_workflow(
        job(
            "- uses: $/ci/action",
            cache_mode="read",
            snapshot="{image-name: base, version: 1.*}",
            environment="{name: e, deployment: false}",
            concurrency="{group: g, queue: max}",
            services="{db: {image: x, entrypoint: e, command: c}}",
        ).replace("push", "{schedule: [{cron: '0 0 31 2 *', timezone: Asia/Tokyo}]}"),
        "w.yml",
    )
    assert workflow.jobs["a"].steps[0].work.action.kind == "self"
    assert workflow.triggers["schedule"].schedules[0].timezone == "Asia/Tokyo"


def test_what_github_accepts_but_cannot_work_is_a_warning():
    text = job("- if: ${{ 1 }} == 2\n  run: echo ${{ steps.nope.outputs.x }} ${{ needs.b.result }}")
    messages = " ".join(warning.message for warning in parse_workflow(text, "w.yml").warnings)
    assert all(part in messages for part in ("always true", "steps.nope", "needs.b"))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
WIDE_MATRIX = ", ".join(f"k{n}: [1, 2, 3, 4]" for n in range(30))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BOMB, "too large once its aliases are expanded"),
        ("a: &a " + "x" * 100_000 + "\nb: [" + "*a," * 10_000 + "]", "too large"),
        ("a: &a [*a]", "has no anchor"),
        ("a: " + "[" * 200_000, "50 levels"),
        ("a: &a " + "[" * 40 + "]" * 40 + "\nb: " + "[" * 40 + "*a" + "]" * 40, "nested deeper"),
        ("#" * 600_000, "larger than GitHub's"),
        (job("- run: x", strategy=f"{{matrix: {{{WIDE_MATRIX}, exclude: [{{k0: 1}}]}}}}"), "256"),
    ],
    ids=["aliases", "long aliases", "own alias", "depth", "aliased depth", "size", "matrix"],
)
def test_files_past_the_limits_are_refused_in_little_memory(text, expected):
    tracemalloc.start()
    try:
        assert expected in mistakes(text)[0]
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def chain(project, length, loop=False):
    for level in range(length):
        last = level == length - 1
        body = (
            "runs-on: x"
            if last and not loop
            else f"uses: ./.github/workflows/{(level + 1) % length}.yml"
        )
        project.workflow(f"on: workflow_call\njobs:\n  a:\n    {body}\n", f"{level}.yml")
    return project.root / ".github/workflows/0.yml"


def test_calls_may_nest_ten_levels(project):
    assert load_workflow(chain(project, 10)).jobs["a"].call.workflow.path.endswith("1.yml")
    with pytest.raises(HotlapError, match="deeper than 10 levels"):
        load_workflow(chain(project, 11))
    with pytest.raises(HotlapError, match="calling itself"):
        load_workflow(chain(project, 2, loop=True))
