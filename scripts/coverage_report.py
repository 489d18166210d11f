"""Prints the share of each package's lines that ran, and the files with the most that did not."""

from collections import Counter
from pathlib import Path

from coverage import Coverage

SOURCE = Path("src/hotlap")
# Hotlap starts these with `python -I -S`, where nothing can load a tracer.
UNTRACED = "sandbox/inside"
LISTED_FILES = 10


def main() -> None:
    coverage = Coverage()
    coverage.load()
    lines, missed, missed_by_file = Counter[str](), Counter[str](), Counter[Path]()
    for file in sorted(SOURCE.rglob("*.py")):
        _, statements, _, missing, _ = coverage.analysis2(str(file))
        name = file.relative_to(SOURCE)
        if name.is_relative_to(UNTRACED):
            lines[UNTRACED] += len(statements)
            continue
        missed_by_file[name] = len(missing)
        for row in (name.parts[0] if name.parent.name else "(top level)", "total"):
            lines[row] += len(statements)
            missed[row] += len(missing)

    print(f"\n{'Package':12} {'Lines':>6} {'Missed':>6} {'Ran':>6}")
    for row in [*sorted(missed.keys() - {"total"}), "total"]:
        print(f"{row:12} {lines[row]:6} {missed[row]:6} {1 - missed[row] / lines[row]:6.1%}")
    print("\nMost lines missed:")
    for name, count in missed_by_file.most_common(LISTED_FILES):
        print(f"{count:6}  {name}")
    print(
        f"\nLeft out: the {lines[UNTRACED]} lines of {UNTRACED}, which run with `python -I -S`.\n"
        "Counted as missed: what ran only in a container, in another environment's Python, "
        "or in a process that was killed.\n"
        "For each line: .venv/bin/coverage report --show-missing"
    )


if __name__ == "__main__":
    main()
