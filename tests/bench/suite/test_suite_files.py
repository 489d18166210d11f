"""Suite files: what they expand to, and what is said about their mistakes."""

import codecs
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from hotlap.bench.run.selection import check_references, select_tasks
from hotlap.bench.suite.matrix import load_matrix
from hotlap.common.errors import HotlapError

MATRIX = """
backends = ["eager", "inductor", "aot_inductor"]
dtypes = ["float32", "bfloat16"]
modes = ["inference", "training"]
env = { A = "1" }
batch-size = 8

[suites.huggingface]
models = ["google-t5/t5-small", { name = "distilbert/distilgpt2", batch-size = 2, env = { B = 2 } }]
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        path = Path("s.toml")
        path.write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).lstrip().encode()
        )
        return path

    return write


def tasks_of(path):
    return {str(task.cell): task for task in load_matrix(path).tasks}


def complaints(action, *arguments):
    with pytest.raises(HotlapError) as raised:
        action(*arguments)
    return str(raised.value).splitlines()


def test_axes_multiply_and_the_nearest_option_wins(suite):
    tasks = tasks_of(suite(MATRIX))
    assert len(tasks) == 2 * 3 * 2 * 2 * 2
    t5 = tasks["huggingface/google-t5/t5-small/eager/float32/inference/cpu/accuracy"]
    gpt = tasks["huggingface/distilbert/distilgpt2/inductor/bfloat16/training/cpu/performance"]
    assert (t5.options.batch_size, t5.options.env) == (8, {"A": "1"})
    assert (gpt.options.batch_size, gpt.options.env) == (2, {"A": "1", "B": "2"})
    skipped = {(t.cell.backend, t.cell.mode, t.skip) for t in tasks.values() if t.skip}
    assert skipped == {("aot_inductor", "training", "AOTInductor compiles for inference only")}


def test_exclude_removes_or_skips_and_include_adds_or_changes(suite):
    rules = """
[[exclude]]
backend = "*inductor"
[[exclude]]
model = "t5-small"
mode = "training"
reason = "needs more memory"
[[exclude]]
kind = "accuracy"
[[include]]
model = "distilgpt2"
backend = "inductor"
dtype = "amp"
mode = "training"
timeout = 7
[[include]]
suite = "huggingface"
model = "openai-community/gpt2"
backend = "eager"
dtype = "float32"
mode = "inference"
"""
    tasks = tasks_of(suite(MATRIX + rules))
    assert Counter(task.skip for task in tasks.values()) == {"": 10, "needs more memory": 2}
    added = tasks["huggingface/distilbert/distilgpt2/inductor/amp/training/cpu/accuracy"]
    assert (added.options.timeout, added.options.batch_size) == (7, 2)
    assert "huggingface/openai-community/gpt2/eager/float32/inference/cpu/accuracy" in tasks


@pytest.mark.parametrize("count", [1, 3, 5, 40])
def test_shards_cover_every_cell_once_and_share_the_work(suite, count):
    path = suite(MATRIX)
    shards = [select_tasks(path, (), (k + 1, count), 1).tasks for k in range(count)]
    assert sorted(str(task.cell) for one in shards for task in one) == sorted(tasks_of(path))
    for backend in ("eager", "inductor"):
        loads = [sum(task.cell.backend == backend for task in one) for one in shards]
        assert max(loads) - min(loads) <= 2
    assert all(len({*Counter(task.cell.kind for task in one).values()}) <= 1 for one in shards)


def test_only_takes_names_axes_and_globs(suite):
    path = suite(MATRIX)

    def count(*patterns):
        return len(select_tasks(path, patterns, (1, 1), 1).tasks)

    assert count("t5-small") == count("google-t5/t5-small") == count("dtype=*16") == 24
    assert count("inductor,training") == 8
    assert count("eager", "inductor") == 32
    assert count(next(iter(tasks_of(path)))) == 1
    assert complaints(count, "t5-smal") == [
        '--only "t5-smal" matches no cell; did you mean "t5-small"?'
    ]
    assert 'did you mean "backend"' in complaints(count, "bakend=eager")[0]
    assert "no cell has them all" in complaints(count, "eager,inductor")[0]


def test_every_mistake_is_named_with_its_place_and_the_nearest_name(suite):
    path = suite("""
        backends = [
          "eager",  # not "inducter"
          "inducter",
        ]
        timeout = "10m"
        [suites.hugingface]
        models = ["a"]
        [suites.timm]
        models = [{ name = "b", batchsize = 1 }, "b"]
        dtypes = "bf16"
        [suites.own]
        command = "run {backnd} '{print}'"
        backends = ["../x"]
        [[exclude]]
        mode = "training"
        [[exclude]]
        mode = "traning"
        [[include]]
        suite = "tim"
    """)
    assert [
        (line.split(": ")[0], line.split("; ")[-1]) for line in complaints(load_matrix, path)
    ] == [
        ("s.toml:3:3", 'did you mean "inductor"?'),
        ("s.toml:5:1", 's.toml:5:1: "timeout" must be a number of seconds above 0'),
        ("s.toml:6:2", 'did you mean "huggingface"?'),
        ("s.toml:9:25", 'did you mean "batch-size"?'),
        ("s.toml:9:42", "remove one"),
        ("s.toml:10:1", 'did you mean "bfloat16"?'),
        ("s.toml:12:1", 'did you mean "backend"?'),
        ("s.toml:13:13", "use a short word"),
        ("s.toml:17:1", 'did you mean "training"?'),
        ("s.toml:19:1", 'did you mean "timm"?'),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no suite is declared"),
        ("[[suites]]\nmodels = ['a']", "no suite is declared"),
        ("[suites]\nmodels = ['a']", '"models" is not a suite'),
        ("[suites.timm]", "has no models"),
        ("[suites.timm]\nmodels = []", "a list with something in it"),
        ("[suites.timm]\nmodels = [1]", "a model must be one line of text"),
        ("[suites.timm]\nmodels = [{ seed = 1 }]", "this model has no name"),
        ("[suites.timm]\nmodels = ['a'\nseed = 1", "s.toml:3:1: this is not valid TOML"),
        ("[suites.torchbench]\nmodels = 'a'\ncheckout = '.'", 'needs "commit"'),
        ("[suites.x]\nmodels = 'a'\ncheckout = '.'\ncommit = 'main'", "a branch would move"),
        ("[suites.x]\nfunction = 'a:b'\ncommand = 'c'", 'no use for "command"'),
        ("[suites.x]\ncommand = 'a | b'", "no shell runs it"),
        ("[suites.x]\ncommand = 'a'\nseconds = nan", "seconds above 0"),
        ("[suites.x]\ncommand = 'a'\n[[exclude]]", "exclude every cell"),
        ("[suites.x]\ncommand = 'a'\n[[exclude]]\nmodel = '*'", "leaves no cell"),
        ("include = [3]\n[suites.x]\ncommand = 'a'", "expected a table"),
        ("[suites.x]\ncommand = 'a'\n[[include]]\nmodel = 'y'", "a new one needs a suite"),
    ],
)
def test_other_mistakes(suite, text, said):
    assert said in "\n".join(complaints(load_matrix, suite(text)))


def test_what_a_suite_refers_to_is_checked_before_it_runs(suite, project):
    bench = project.on_github("pytorch/benchmark")
    bench.write("torchbenchmark/models/dcgan/__init__.py", "")
    pinned = bench.commit()
    Path("models.py").write_text("def build(): ...")
    path = suite(f"""
        [suites.a]
        function = "model.py:build"
        [suites.b]
        function = "models.py:biuld"
        python = "./nowhere"
        [suites.torchbench]
        checkout = "{bench.root}"
        commit = "{pinned}"
        models = ["dcgn"]
    """)
    matrix = load_matrix(path)
    said = complaints(check_references, matrix.tasks, matrix.places, Path(), None)
    assert [line.split("; ")[-1] for line in said] == [
        'did you mean "models.py"?',
        'did you mean "build"?',
        "give a command, a path or an environment",
        'did you mean "dcgan"?',
    ]
    moved = bench.commit()
    said = complaints(check_references, matrix.tasks, matrix.places, Path(), None)
    assert f"is at {moved[:12]}, not at the pinned one" in said[3]


def test_files_as_editors_save_them(suite):
    expected, windows = tasks_of(suite(MATRIX)), MATRIX.replace("\n", "\r\n")
    assert tasks_of(suite(codecs.BOM_UTF8 + windows.encode())) == expected
    assert tasks_of(suite(windows.encode("utf-16"))) == expected
