"""The work that speed.py and scaling.py time, as a workflow and as the bare commands."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

# No script holds this as it is, so it shows only where a command has printed it.
PROOF = b"proof-42"
_PROVE = "echo proof-$((6 * 7))"
_MAX_MATRIX = 256


@dataclass(frozen=True)
class Workload:
    steps: list[str]  # scripts
    proofs: int
    jobs: int = 1
    files: int = 0  # if any, each job checks them out first

    def make_repository(self, root: Path) -> Path:
        (root / ".github/workflows").mkdir(parents=True)
        (root / ".github/workflows/ci.yml").write_text(self._workflow())
        for number in range(self.files):
            file = root / f"package_{number // 100}/module_{number}.py"
            file.parent.mkdir(exist_ok=True)
            file.write_text("".join(f"value_{n} = {number * n}\n" for n in range(60)))
        return commit_all(root)

    def make_bare_commands(self, repository: Path, folder: Path) -> list[str]:
        """A shell for each step, and four jobs at a time, as Hotlap has on a small machine."""
        folder.mkdir()
        lines = [f"export GITHUB_OUTPUT={folder}/output"]
        if self.files:
            lines += [
                f"git clone -q --depth 1 {repository.as_uri()} {folder}/$1",
                f"cd {folder}/$1",
            ]
        for number, script in enumerate(self.steps):
            (folder / f"{number}.sh").write_text(script)
            lines.append(f"bash -e {folder}/{number}.sh")
        lines += [f"rm -rf {folder}/$1"] * bool(self.files)
        (folder / "job.sh").write_text("\n".join(lines))
        return ["sh", "-c", f"seq {self.jobs} | xargs -n 1 -P 4 sh -e {folder}/job.sh"]

    def _workflow(self) -> str:
        steps = ["uses: actions/checkout@v4"] * bool(self.files)
        steps += [f"{{id: s{n}, run: {json.dumps(text)}}}" for n, text in enumerate(self.steps)]
        lines = ["on: push", "jobs:"]
        for first in range(0, self.jobs, _MAX_MATRIX):
            legs = list(range(first, min(first + _MAX_MATRIX, self.jobs)))
            lines += [f"  from-{first}:", "    runs-on: ubuntu-latest"]
            lines += [f"    strategy: {{matrix: {{n: {legs}}}}}"] * (self.jobs > 1)
            lines += ["    steps:", *(f"      - {step}" for step in steps)]
        return "".join(f"{line}\n" for line in lines)


def commit_all(root: Path) -> Path:
    """Makes a repository of the folder."""
    for command in (
        "init -q -b main",
        "remote add origin https://github.com/example/project",
        "add --all",
        "-c user.name=Benchmark -c user.email=benchmark@localhost commit -q -m Begin",
        "gc -q",  # A clone has its objects in a pack.
        "update-index -q --refresh",  # Git rereads files that are as new as the index.
    ):
        subprocess.run(["git", "-c", "gc.auto=0", *command.split()], cwd=root, check=True)
    return root


def echo() -> Workload:
    return Workload([_PROVE], proofs=1)


def steps(count: int) -> Workload:
    return Workload([f'echo n={n} >> "$GITHUB_OUTPUT"; {_PROVE}' for n in range(count)], count)


def matrix(jobs: int) -> Workload:
    return Workload([_PROVE, _PROVE], proofs=2 * jobs, jobs=jobs)


def lines(count: int) -> Workload:
    script = f"seq -f 'line %.0f of a long and ordinary build log' {count}; {_PROVE}"
    return Workload([script], proofs=1)


def checkout(files: int) -> Workload:
    script = f"test -s package_{(files - 1) // 100}/module_{files - 1}.py; {_PROVE}"
    return Workload([script], proofs=4, jobs=4, files=files)
