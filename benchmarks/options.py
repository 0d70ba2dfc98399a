"""What the options of `solve` cost on tall problems, and what an offset gains on a real log."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

import solver
from benchmarks.datasets import PAPER_SETS
from benchmarks.speed.problems import Floats, Problem, build
from benchmarks.speed.report import duration, table
from benchmarks.speed.results import environment
from benchmarks.speed.timing import measure_in_turns
from solver.selective import aurc

_GENERATED = ("gaussian-1e3", "gaussian-1e4", "gaussian-1e5", "gaussian-1e6", "real-1e5")
_TIMED_CS = (1e-3, 1e-5)
_TRIED_CS = np.logspace(1, -3, 9)


def options_for(problem: Problem, C: float) -> dict[str, dict[str, Any]]:
    """Settings that matter: each is scaled to the plain solution, so none leaves it as it is."""
    rng, arguments = np.random.default_rng(0), (problem.features, problem.losses)
    plain = solver.solve(*arguments, C, predictions=problem.predictions)
    scores = plain.uncertainty(problem.features, problem.predictions)
    risk = solver.SeleRisk(*arguments, predictions=problem.predictions)
    steepest, typical = abs(risk(0 * plain.theta)[1]).max(), np.median(abs(plain.theta))
    return {
        "plain": {},
        "offset": {"offset": scores + scores.std() * rng.standard_normal(len(scores))},
        "penalty": {"penalty": 10 ** rng.uniform(-1, 1, plain.n_features)},
        **({} if problem.predictions is None else {"shared": {"shared_weights": True}}),
        "signs": {"bounds": (0, None)},
        "box": {"bounds": (-typical, typical)},
        "weak l1": {"l1": steepest / 100},
        "strong l1": {"l1": steepest / 10},
    }


def cost_table(problems: Iterator[Problem]) -> str:
    """Each option's time over that of the plain solve."""
    names = ["offset", "penalty", "shared", "signs", "box", "weak l1", "strong l1"]
    rows, ratios = [], {name: [] for name in names}
    for problem in problems:
        for C in _TIMED_CS:
            call = partial(
                solver.solve, problem.features, problem.losses, C, predictions=problem.predictions
            )
            options = options_for(problem, C)
            timings = measure_in_turns([partial(call, **chosen) for chosen in options.values()], 3)
            seconds = {name: t.seconds for name, t in zip(options, timings, strict=True)}
            for name in seconds.keys() & names:
                ratios[name].append(seconds[name] / seconds["plain"])
            cells = [f"{ratios[name][-1]:.2f}" if name in seconds else "" for name in names]
            rows.append([problem.name, f"{C:.0e}", duration(seconds["plain"]), *cells])
    for title, summary in (("geometric mean", lambda r: np.exp(np.log(r).mean())), ("worst", max)):
        rows.append([title, "", "", *(f"{summary(r):.2f}" if r else "" for r in ratios.values())])
    return table(["problem", "C", "plain", *names], rows)


def offset_table(log: dict[str, Any], n_splits: int) -> str:
    """Held-out AURC x 100. A third of the rows each learns, chooses C and tests."""
    unseen = ~log["trained_on"]
    logits, features = log["logits"][unseen].astype(float), log["embeddings"][unseen].astype(float)
    predictions = logits.argmax(axis=1)
    losses = (predictions != log["y"][unseen]).astype(float)
    ordered = np.sort(logits, axis=1)
    doubt = special.logsumexp(ordered[:, :-1], axis=1) - ordered[:, -1]
    features = (features - features.mean(axis=0)) / features.std(axis=0).mean()
    scores = {
        "embeddings with `predictions`": {"predictions": predictions},
        "`offset`, embeddings": {"offset": doubt},
        "`offset`, embeddings with `predictions`": {"offset": doubt, "predictions": predictions},
        "the same with `shared_weights`": {"offset": doubt, "predictions": predictions},
    }
    orders = [np.random.default_rng(seed).permutation(len(losses)) for seed in range(n_splits)]
    splits = [np.array_split(order, 3) for order in orders]
    baseline = np.array([100 * aurc(doubt[test], losses[test]) for *_, test in splits])
    rows = [["max softmax", f"{baseline.mean():.3f}", "", ""]]
    for name, per_row in scores.items():
        areas = [_test_area(features, losses, per_row, "shared" in name, s) for s in splits]
        gains = 100 * np.array(areas) - baseline
        difference = f"{gains.mean():+.3f} ± {gains.std(ddof=1) / n_splits**0.5:.3f}"
        mean, better = (baseline + gains).mean(), f"{(gains <= 0).sum()} of {n_splits}"
        rows.append([name, f"{mean:.3f}", difference, better])
    return table(["score", "AURC x 100", "less max softmax's", "splits no worse"], rows)


def _test_area(
    features: Floats, losses: Floats, per_row: dict[str, Any], shared: bool, split: Sequence[Any]
) -> float:
    def on(rows: Any) -> dict[str, Any]:
        return {"features": features[rows], **{name: v[rows] for name, v in per_row.items()}}

    def area(solution: solver.Solution, rows: Any) -> float:
        return aurc(solution.uncertainty(**on(rows)), losses[rows])

    train, validation, test = split
    path = solver.solve_path(**on(train), losses=losses[train], Cs=_TRIED_CS, shared_weights=shared)
    return area(min(path, key=lambda solution: area(solution, validation)), test)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the data sets, with the logs under logs/")
    parser.add_argument("--sections", nargs="+", choices=["cost", "offset"])
    parser.add_argument("--problems", nargs="+", help="problems of benchmarks.speed to time")
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args(arguments)
    sections, data = options.sections or ["cost", "offset"], options.data
    print(environment(), end="\n\n")
    if "cost" in sections:
        names = options.problems or [*_GENERATED, *(f"{n}-linear" for n in PAPER_SETS if data)]
        print(cost_table(build(name, data) for name in names), end="\n\n")
    if "offset" in sections:
        if data and (path := data / "logs" / "banking77.npz").exists():
            print(offset_table(dict(np.load(path)), options.splits))
        else:
            print("Skipping the offset on Banking77: --data has no logs/banking77.npz.")


if __name__ == "__main__":
    main()
