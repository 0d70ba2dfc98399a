"""How the "auto" score compares with a model's own confidence and with a boosted error model.

    python -m benchmarks.auto_score --data DIR

Each split draws disjoint rows for the model, for the score and for the test. They are capped, so
that the whole run takes minutes. Figures are held-out AURC, as means over the splits.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from tqdm import tqdm

from benchmarks.datasets import PAPER_SETS, add_data_option, load
from solver.estimators import SelectiveClassifier, SelectiveRegressor
from solver.selective import aurc

HOUSING = "california_housing"
_SHARE_OF_ROWS = 0.3
_MAX_TEST_ROWS = 20_000
_RESAMPLES = 50

CLASSIFIERS: dict[str, Callable[[int], Any]] = {
    "logistic": lambda seed: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "linear SVM": lambda seed: make_pipeline(StandardScaler(), LinearSVC(random_state=seed)),
    "forest": lambda seed: RandomForestClassifier(random_state=seed),
    # Without the penalty, boosting diverges on a class of a few rows.
    "boosted trees": lambda seed: HistGradientBoostingClassifier(
        l2_regularization=1.0, random_state=seed
    ),
}
REGRESSORS: dict[str, Callable[[int], Any]] = {
    "ridge": lambda seed: make_pipeline(StandardScaler(), Ridge()),
    "forest": lambda seed: RandomForestRegressor(max_features=0.5, random_state=seed),
    "boosted trees": lambda seed: HistGradientBoostingRegressor(random_state=seed),
}


class Figures(NamedTuple):
    """One model on one data set. The first three are AURC."""

    baseline: float
    boosted: float
    auto: float
    #: The standard error of auto / baseline over test sets of this size.
    noise: float
    #: CPU time to fit "auto".
    seconds: float


def measure(model: Any, X: NDArray, y: NDArray, *, max_rows: int, seed: int) -> Figures:
    """Fit `model` and the three scores on one random split, and test them on the same rows."""
    rng = np.random.default_rng(seed)
    size = min(max_rows, int(_SHARE_OF_ROWS * len(y)))
    own, learn, rest = np.split(rng.permutation(len(y)), [size, 2 * size])
    test = rest[:_MAX_TEST_ROWS]
    is_regression = y.dtype.kind == "f"
    selective = SelectiveRegressor if is_regression else SelectiveClassifier
    frozen = FrozenEstimator(model.fit(X[own], y[own]))
    baseline = selective(frozen, score_model="baseline").fit(X[learn], y[learn])
    start = time.process_time()
    auto = selective(frozen, random_state=seed).fit(X[learn], y[learn])
    seconds = time.process_time() - start

    def inputs(rows: NDArray) -> NDArray:
        return np.column_stack([model.predict(X[rows]), baseline.uncertainty(X[rows]), X[rows]])

    errors = _error_model(is_regression, seed)
    errors.fit(inputs(learn), baseline.losses(X[learn], y[learn]))
    tested = inputs(test)
    boosted = errors.predict(tested) if is_regression else errors.decision_function(tested)
    own_scores, auto_scores = tested[:, 1], auto.uncertainty(X[test])
    losses = baseline.losses(X[test], y[test])
    areas = (aurc(scores, losses) for scores in (own_scores, boosted, auto_scores))
    return Figures(*areas, _ratio_noise(auto_scores, own_scores, losses, rng), seconds)


def certify_housing(X: NDArray, y: NDArray) -> str:
    """Certify that at most 10 % of accepted predictions miss by over a quarter of the mean."""
    tolerance = y.mean() / 4
    test, learn = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 4])
    model = SelectiveRegressor(
        REGRESSORS["boosted trees"](0),
        loss=lambda truth, predicted: abs(truth - predicted) > tolerance,
        risk=0.1,
        confidence=0.95,
        random_state=0,
    ).fit(X[learn], y[learn])
    missed, accepted = model.losses(X[test], y[test]), model.accept(X[test])
    return (
        f"Boosted trees miss by over a quarter of the mean value on {missed.mean():.1%} of the "
        f"test rows. Certified at 10%, the rule accepts {accepted.mean():.1%} of them, and misses "
        f"on {missed[accepted].sum() / max(accepted.sum(), 1):.1%} of those."
    )


def format_table(results: dict[tuple[str, str], Figures], unit: float) -> str:
    """Return a Markdown table of AURC in the given unit, and its summary."""
    lines = [
        "| data | model | baseline | boosted errors | auto | auto / baseline | fit, s |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for (name, model), row in results.items():
        areas = " | ".join(f"{area / unit:.3f}" for area in row[:3])
        ratio = f"{row.auto / row.baseline:.2f} ± {row.noise:.2f}"
        lines.append(f"| {name} | {model} | {areas} | {ratio} | {row.seconds:.1f} |")
    baseline, boosted, auto = np.array(list(results.values()))[:, :3].T
    lines.append("")
    for name, other in (("baseline", baseline), ("boosted errors", boosted)):
        ratios = auto / other
        mean = np.exp(np.log(ratios).mean())
        lines.append(f"auto / {name}: geometric mean {mean:.3f}, worst {ratios.max():.3f}")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    names = [*PAPER_SETS, HOUSING]
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    parser.add_argument("--splits", type=positive, default=3)
    parser.add_argument(
        "--rows", type=positive, default=6000, help="cap on the model's rows, and on the score's"
    )
    args = parser.parse_args(argv)
    print(
        f"{args.splits} splits; at most {args.rows:,} rows for the model, as many for the score, "
        f"and {_MAX_TEST_ROWS:,} for the test. ± is the standard error for one test set."
    )
    if classification := [name for name in args.sets if name != HOUSING]:
        print("\nError rate, AURC x 100\n")
        print(format_table(_run(classification, CLASSIFIERS, args), unit=0.01))
    if HOUSING in args.sets:
        print("\nAbsolute error, AURC in percent of the mean house value\n")
        print(format_table(_run([HOUSING], REGRESSORS, args), unit=0.01))
        print("\n" + certify_housing(*load(HOUSING, args.data)))


def _run(
    names: list[str], models: dict[str, Callable[[int], Any]], args: argparse.Namespace
) -> dict[tuple[str, str], Figures]:
    results = {}
    for name in names:
        X, y = load(name, args.data)
        # Copies of the housing data come in different units.
        y = y / y.mean() if name == HOUSING else y.astype(np.int64)
        for label, make in tqdm(models.items(), desc=name, disable=None):
            splits = [
                measure(make(seed), X, y, max_rows=args.rows, seed=seed)
                for seed in range(args.splits)
            ]
            results[name, label] = Figures(*np.mean(splits, axis=0))
    return results


def _error_model(is_regression: bool, seed: int) -> Any:
    """What a practitioner would try first. Column 0 is the prediction."""
    options = {"max_iter": 500, "early_stopping": True, "random_state": seed}
    if is_regression:
        return HistGradientBoostingRegressor(**options)
    return HistGradientBoostingClassifier(categorical_features=[0], **options)


def _ratio_noise(
    first: NDArray, second: NDArray, losses: NDArray, rng: np.random.Generator
) -> float:
    """Return the paired bootstrap's standard error of the ratio of two scores' AURC."""
    resamples = (rng.integers(len(losses), size=len(losses)) for _ in range(_RESAMPLES))
    ratios = [aurc(first[r], losses[r]) / aurc(second[r], losses[r]) for r in resamples]
    return float(np.std(ratios, ddof=1))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


if __name__ == "__main__":
    main()
