"""The uncertainty scores that `score_model` names, and how each is learned."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._learning.choosing_c import WIDE_GRID, RankingRows, choose_C, fit_at_C
from solver._learning.folds import Split
from solver.estimators._features import FeatureEncoder
from solver.estimators._maps import DenseMap, FeatureMap, IdentityMap, QuadraticMap, StackMap
from solver.estimators._outputs import Outputs
from solver.estimators._rows import map_blocks
from solver.estimators._sample import Sample, ScoreOptions
from solver.estimators._single_column import best_column
from solver.estimators._splits import splits_for_alpha

# Its few columns are all informative, so a wider search would only chase noise.
_AUTO_GRID = (1e-1, 1e-2, 1e-3)
_MAPS: dict[str, type[FeatureMap]] = {
    "auto": StackMap,
    "linear": IdentityMap,
    "quadratic": QuadraticMap,
    "mlp": DenseMap,
}


class _Head(Protocol):
    def uncertainty(self, features: Any, predictions: Codes | None, /) -> Floats: ...


@dataclass(frozen=True)
class LearnedScore:
    """From X to numbers, from those to the score's columns, and from those to the score."""

    encoder: FeatureEncoder
    feature_map: FeatureMap
    head: _Head
    per_prediction: bool

    def __call__(self, X: Any, outputs: Outputs) -> Floats:
        def score_block(block: Any, rows: slice) -> Floats:
            said = outputs.take(rows)
            columns = self.feature_map.transform(self.encoder.transform(block), said)
            return self.head.uncertainty(columns, said.predictions if self.per_prediction else None)

        scores = np.concatenate(map_blocks(score_block, X))
        scores[outputs.is_undecided] = np.inf
        return scores


@dataclass(frozen=True)
class FittedScore:
    """A score that is ready for use, and how it did on validation rows. By default the baseline."""

    validation_aurc: float = np.nan
    baseline_aurc: float = np.nan
    model: str = "baseline"
    alpha: float | None = None
    learned: LearnedScore | None = None
    #: The codes of the classes that it learned with, which it numbers from 0.
    classes: Codes | None = None

    def uncertainty(self, X: Any, outputs: Outputs) -> Floats:
        if self.learned is None:
            return outputs.baseline.copy()
        return self.learned(X, outputs.numbered_within(self.classes))

    def report_to(self, estimator: Any) -> None:
        estimator.score_model_, estimator.alpha_ = self.model, self.alpha
        estimator.validation_aurc_ = self.validation_aurc
        estimator.baseline_aurc_ = self.baseline_aurc


@dataclass(frozen=True)
class Learner:
    """Learns scores from samples of one X. They share its encoder, which never sees a label."""

    encoder: FeatureEncoder
    options: ScoreOptions
    has_labels: bool

    def learn(self, model: str, sample: Sample, *, is_final: bool) -> FittedScore:
        """Return the score that `model` names, without its validation figures."""
        if model == "baseline":
            return FittedScore()
        sample = replace(sample, features=self.encoder.transform(sample.features))
        if model == "column":
            learned = LearnedScore(self.encoder, IdentityMap(), best_column(sample), False)
            return FittedScore(model="auto", learned=learned)
        feature_map = _MAPS[model]()
        columns = feature_map.fit_transform(sample, self.options)
        per_prediction = self.has_labels and model != "auto"
        labels = sample.outputs.predictions if per_prediction else None
        rows = RankingRows(columns, sample.losses, labels, sample.weights)
        if model == "mlp":
            head, alpha = self._fit_network(rows, sample.groups)
        else:
            # The few columns of "auto" make every split cheap.
            splits = splits_for_alpha(
                sample, self.options.rng, thorough=is_final or model == "auto"
            )
            head, alpha = self._fit_weights(
                rows, splits, _AUTO_GRID if model == "auto" else WIDE_GRID
            )
        learned = LearnedScore(self.encoder, feature_map, head, per_prediction)
        return FittedScore(model=model, alpha=alpha, learned=learned)

    def _fit_weights(
        self, rows: RankingRows, splits: list[Split], grid: tuple[float, ...]
    ) -> tuple[_Head, float]:
        alpha, n_threads = self.options.alpha, self.options.n_threads
        if alpha is not None:
            return fit_at_C(rows, alpha, n_threads=n_threads), alpha
        choice = choose_C(rows, splits, grid, n_threads=n_threads, verbose=self.options.verbose)
        return choice.solution, choice.C

    def _fit_network(self, rows: RankingRows, groups: Codes | None) -> tuple[_Head, float]:
        from solver.estimators._mlp import fit_mlp  # Needs PyTorch.

        network = fit_mlp(
            rows.features,
            rows.losses,
            rows.predictions,
            alpha=self.options.alpha,
            random_state=self.options.rng,
            groups=groups,
            weights=rows.sample_weight,
            n_threads=self.options.n_threads,
            verbose=self.options.verbose,
        )
        return network, network.alpha
