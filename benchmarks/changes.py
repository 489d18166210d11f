"""Measures the finder of steps: false alarms, power, F1 on labelled series, and speed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import mean

import numpy as np
from scipy.signal import lfilter

from hotlap.bench.history.changes import Floats, find_steps

MARGIN = 5
Noise = Callable[[np.random.Generator, tuple[int, int]], Floats]


def independent(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    return 100 + random.normal(size=shape)


def autocorrelated(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    shocks = random.normal(scale=0.75**0.5, size=(shape[0], shape[1] + 50))
    return 100 + np.asarray(lfilter([1], [1, -0.5], shocks))[:, 50:]


def spiked(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """3% of the points are 3% to 30% too high."""
    spikes = (random.random(shape) < 0.03) * random.uniform(3, 30, shape)
    return independent(random, shape) + spikes


NOISES: tuple[Noise, ...] = (independent, autocorrelated, spiked)


def false_alarms(noise: Noise, seed: int, count: int, length: int = 100) -> float:
    rows = noise(np.random.default_rng(seed), (count, length))
    return mean(bool(find_steps(row)) for row in rows.tolist())


def power(percent: float, seed: int, count: int) -> float:
    rows = independent(np.random.default_rng(seed), (count, 100))
    rows[:, 70:] *= 1 + percent / 100
    return mean(any(abs(at - 70) <= MARGIN for at in find_steps(row)) for row in rows.tolist())


def f1(found: Collection[int], annotators: Collection[Collection[int]]) -> float:
    """As Van den Burg and Williams define it: index 0 counts as a change for everyone."""
    guesses, labels = {0, *found}, [{0, *own} for own in annotators]
    precision = _matched(set().union(*labels), guesses) / len(guesses)
    recall = mean(_matched(own, guesses) / len(own) for own in labels)
    return 2 * precision * recall / (precision + recall)


def _matched(labels: set[int], guesses: set[int]) -> int:
    free = set(guesses)
    for label in sorted(labels):
        if near := [guess for guess in free if abs(guess - label) <= MARGIN]:
            free.remove(min(near, key=lambda guess: abs(guess - label)))
    return len(guesses) - len(free)


def report_labelled(samples: Path) -> None:
    labels = json.loads(next(samples.rglob("annotations.json")).read_text())
    scores = []
    for file in sorted((samples / "tcpd").rglob("*.json")):
        if file.stem in labels:
            found = find_steps(json.loads(file.read_text())["series"][0]["raw"])
            annotators = labels[file.stem].values()
            scores.append((f1(found, annotators), f1([], annotators)))
            print(f"F1 on {file.stem}: {scores[-1][0]:.2f}")
    own, nothing = map(mean, zip(*scores, strict=True))
    print(f"Mean F1: {own:.3f}; reporting no change at all scores {nothing:.3f}")
    tigerbeetle = json.loads(next((samples / "tigerbeetle").glob("*.json")).read_text())
    print(f"TigerBeetle: {find_steps(tigerbeetle)}")


def report_speed(seed: int, count: int) -> None:
    """The whole command, on a third of each noise, with a step in every other series."""
    random = np.random.default_rng(seed)
    rows = np.concatenate([noise(random, (count // 3 + 1, 365)) for noise in NOISES])[:count]
    rows[::2, 200:] *= 1.03
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "series.json")
        file.write_text(json.dumps(dict(enumerate(rows.tolist()))))
        command = [sys.executable, "-m", "hotlap", "bench", "changes", str(file), "--json"]
        started, before = time.perf_counter(), os.times().children_user
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds, cpu = time.perf_counter() - started, os.times().children_user - before
    print(f"{count} series of 365 points: {seconds:.1f} s ({cpu:.1f} s of CPU)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000, help="for each figure")
    parser.add_argument("--seed", type=int, default=1000, help="seeds below 100 served for tuning")
    parser.add_argument("--samples", type=Path, default=Path("../shared/samples/change-points"))
    options = parser.parse_args()
    for noise in NOISES:
        rate = false_alarms(noise, options.seed, options.series)
        print(f"False alarms, {noise.__name__} noise: {rate:.2%}")
    for percent in (2, 1):
        print(f"A {percent}% step is found: {power(percent, options.seed, options.series):.1%}")
    if options.samples.is_dir():
        report_labelled(options.samples)
    report_speed(options.seed, options.series)


if __name__ == "__main__":
    main()
