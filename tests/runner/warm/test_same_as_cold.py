"""Whatever the job and the edit, a warm run ends with the files and the verdict of a cold one.

WARM_SEED and WARM_ROUNDS make a longer search of it.
"""

import json
import os
import random
import re
import shutil

import pytest

from tests.project import USERS

FILES = ("a", "b", "d/a", "d/b", "d/e/a", "f/a")
FOLDERS = (".", "d", "d/e", "f")
CONTENTS = ("echo 1\n", "echo 2\n", "echo 33\n", "exit 1\n", "")
MMAP = "import mmap, sys; f = open(sys.argv[1]); print(mmap.mmap(f.fileno(), 0, prot=1)[:])"
LOOKS = (
    "cat {file}",
    "sh -c 'sh {file}'",
    "./{file}",
    f"python3 -SIc '{MMAP}' {{file}}",
    "stat -c '%F %a' {file}",
    "stat -L -c %s {file} | grep -v 4096",
    "test -e {file}",
    "test -x {file}",
    "readlink {file}",
    "ls {folder}",
    "echo {folder}/*",
    "find {folder} -name .git -prune -o -type f -print | sort",
    "cd {folder} && cat a",
    "ln -sf $PWD/{file} /tmp/link && cat /tmp/link",
    "echo ${{{{ hashFiles('{folder}/[abe]') }}}}",
)
CHANGES = (
    "echo more >> {file}",
    "echo new > {file}",
    "rm {file}",
    "rm -r {inner}",
    "rm -r {inner}; mkdir {inner}",
    "mv {file} {other}",
    "mv {inner} moved",
    "cp -a {inner} ~/out/",
    "chmod 700 {file}",
    "ln -s {other} {file}",
    "mkdir -p {inner}/made",
)
PLACES = ("~/out/log", "/tmp/out/log", "$RUNNER_TEMP/out/log", "log")
LIST_ALL = """
for top in . ~/out /tmp/out $RUNNER_TEMP/out; do
  find $top -name .git -prune -o -printf '>%p %y %m %l\\n'
  grep -rn '' $top --exclude-dir='.git*' | sed 's/^/>/'
done | sort
echo ">$SEEN"
"""
JOBS = 6


def random_step(chance):
    names = {"file": chance.choice(FILES), "other": chance.choice(FILES)}
    names |= {"folder": chance.choice(FOLDERS), "inner": chance.choice(FOLDERS[1:])}
    work = chance.choice(LOOKS if chance.random() < 0.7 else CHANGES).format(**names)
    record = chance.choice([f'echo "$found" >> {place}' for place in PLACES])
    if chance.random() < 0.2:
        record = 'echo "SEEN=$SEEN $(echo "$found" | cksum)" >> $GITHUB_ENV'
    strict = "|| echo failed" if chance.random() < 0.9 else ""
    made = "mkdir -p ~/out /tmp/out $RUNNER_TEMP/out"
    return {"run": f"{made}\nfound=$( ({work}) 2> /dev/null {strict})\n{record}"}


def random_workflow(chance):
    def steps():
        own = [random_step(chance) for _ in range(chance.randint(3, 5))]
        return [{"uses": "actions/checkout@v4"}, *own, {"if": "always()", "run": LIST_ALL}]

    jobs = {f"j{n}": {"runs-on": "self-hosted", "steps": steps()} for n in range(JOBS)}
    return json.dumps({"on": "push", "jobs": jobs})


def edit(root, chance):
    path, other = (root / chance.choice(FILES) for _ in range(2))
    is_plain = path.is_file() and not path.is_symlink()
    kind = chance.choice(("change", "change", "add", "remove", "rename", "mode", "link", "folder"))
    for one in (path, other):
        one.parent.mkdir(parents=True, exist_ok=True)
    if kind == "change" and is_plain:
        path.write_text(chance.choice([one for one in CONTENTS if one != path.read_text()]))
    elif kind == "mode" and is_plain:
        path.chmod(path.stat().st_mode ^ 0o111)
    elif kind == "rename" and os.path.lexists(path):
        path.rename(other)
    elif kind == "folder":
        shutil.rmtree(root / chance.choice(FOLDERS[2:]), ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
        if kind == "link":
            path.symlink_to(os.path.relpath(other, path.parent))
        elif kind != "remove":
            path.write_text(chance.choice(CONTENTS))
    return f"{kind} {path.relative_to(root)}"


def results(outcome):
    """Each job's verdict, the outcomes of its steps, and the files that it ended with."""
    return {
        job["id"]: (
            job["conclusion"],
            [step["outcome"] for step in job["steps"]],
            re.findall(rf"(?m)^\[{job['id']}\] >(.*)$", outcome.err),
        )
        for job in outcome.json["runs"][0]["jobs"]
    }


@pytest.mark.slow
@pytest.mark.parametrize("project", USERS, indirect=True)
def test_a_warm_run_ends_as_a_cold_one_does(project, request):
    chance = random.Random(request.node.name + os.environ.get("WARM_SEED", "1"))
    project.workflow(random_workflow(chance))
    for name in FILES[:-1]:
        project.write(name, chance.choice(CONTENTS))
    project.commit()
    edits, summaries = [], ""
    for _ in range(int(os.environ.get("WARM_ROUNDS", "4"))):
        seconds = chance.choice(("0s", "0s", "0.05s"))  # The last puts several steps in a layer.
        threshold = {"HOTLAP_WARM_THRESHOLD": seconds if edits else "0s"}
        warm = project.hotlap("run", "--warm", "--json", env=threshold)
        cold = project.hotlap("run", "--json")
        assert all(files for _, _, files in results(cold).values()), cold.err
        assert warm.status == cold.status, edits
        for job, expected in results(cold).items():
            for ours, theirs in zip(results(warm)[job], expected, strict=True):
                assert ours == theirs, (job, edits)
        summaries += warm.out
        edits += [edit(project.root, chance) for _ in range(chance.randint(2, 3))]
    counts = [len(re.findall(words, summaries)) for words in (r"reused \d", "ran again: ")]
    print(f"{len(edits)} edits; {counts[0]} jobs reused steps, and {counts[1]} ran some again")
    assert all(counts)
