"""What the estimators make of a few thousand labels, beside the model's own confidence.

    python -m benchmarks.few_labels --data DIR

Every contestant gets the same draws of labelled rows, and is tested on the rows that are left.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator

from benchmarks.auto_score import CLASSIFIERS, positive
from benchmarks.datasets import add_data_option, load
from solver.estimators import FallbackWarning, SelectiveClassifier, UncertaintyRanker
from solver.selective import UnmetTargetWarning, aurc

# Each risk is well below the logistic model's error rate on that set.
RISKS = {"letter": 0.05, "ijcnn1": 0.01, "pendigits": 0.01, "covtype": 0.1}
_MODEL_ROWS = 2000
_MAX_ROWS = 20_000


def certified_coverage(X: NDArray, y: NDArray, risk: float, n_labels: int, n_draws: int) -> NDArray:
    """Return the coverage of the baseline and of "auto", around a logistic model, in each draw."""
    own, rest = np.split(np.random.default_rng(0).permutation(len(y))[:_MAX_ROWS], [_MODEL_ROWS])
    model = FrozenEstimator(CLASSIFIERS["logistic"](0).fit(X[own], y[own]))
    X, y = X[rest], y[rest]
    selective, coverages = SelectiveClassifier(model, risk=risk, confidence=0.95), []
    for seed, labelled, test in _draws(len(y), n_labels, n_draws):
        for score_model in ("baseline", "auto"):
            selective.set_params(score_model=score_model, random_state=seed)
            coverages.append(selective.fit(X[labelled], y[labelled]).accept(X[test]).mean())
    return np.reshape(coverages, (n_draws, 2))


def ranker_areas(log: NDArray, n_labels: int, n_draws: int) -> NDArray:
    """Return the AURC of the logged confidence, and of rankers given it as certainty and as X."""
    confidence, predicted = log["confidence"], log["pred_label"].astype(int)
    X, losses, areas = confidence[:, None], predicted != log["true_label"], []
    for seed, labelled, test in _draws(len(log), n_labels, n_draws):
        ranker = UncertaintyRanker(random_state=seed)
        learning, testing = ((X[rows], losses[rows], predicted[rows]) for rows in (labelled, test))
        ranker.fit(*learning, certainty=confidence[labelled])
        as_certainty = -ranker.score(*testing, certainty=confidence[test])
        as_column = -ranker.fit(*learning).score(*testing)
        areas.append([aurc(-confidence[test], losses[test]), as_certainty, as_column])
    return np.array(areas)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("--sets", nargs="*", choices=list(RISKS), default=list(RISKS))
    parser.add_argument("--labels", nargs="+", type=positive, default=[1000, 4000])
    parser.add_argument("--log-labels", nargs="*", type=positive, default=[200, 1000, 5000])
    parser.add_argument("--draws", type=positive, default=5)
    args = parser.parse_args(argv)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        warnings.simplefilter("ignore", UnmetTargetWarning)
        print("Coverage in percent\n\n| data | risk | labels | baseline | auto | difference |")
        print("|---|--:|--:|--:|--:|--:|")
        for name in args.sets:
            X, y = load(name, args.data)
            for n in args.labels:
                baseline, auto = 100 * certified_coverage(X, y, RISKS[name], n, args.draws).T
                means = f"{baseline.mean():.1f} | {auto.mean():.1f} | {_mean(auto - baseline, 1)}"
                print(f"| {name} | {100 * RISKS[name]:g} % | {n:,} | {means} |", flush=True)
        print("\nResNet-110, AURC x 100\n\n| labels | confidence | as `certainty` | as X |")
        print("|--:|--:|--:|--:|")
        for n in args.log_labels:
            own, *others = 100 * ranker_areas(_resnet_log(args.data), n, args.draws).T
            differences = " | ".join(_mean(areas - own, 3) for areas in others)
            print(f"| {n:,} | {own.mean():.3f} | {differences} |", flush=True)


def _resnet_log(data: Path) -> NDArray:
    return np.genfromtxt(data / "logs" / "resnet110_cifar10.csv", delimiter=",", names=True)


def _draws(n_rows: int, n_labels: int, n_draws: int) -> Iterator[tuple[int, NDArray, NDArray]]:
    for seed in range(n_draws):
        yield seed, *np.split(np.random.default_rng(seed + 1).permutation(n_rows), [n_labels])


def _mean(differences: NDArray, digits: int) -> str:
    """Return the mean and its standard error."""
    error = differences.std() / np.sqrt(max(len(differences) - 1, 1))
    return f"{differences.mean():+.{digits}f} ± {error:.{digits}f}"


if __name__ == "__main__":
    main()
