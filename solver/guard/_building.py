"""The body of `Guard.fit`: check everything, fit, and sum up. Serving never imports it."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import as_generator
from solver._base.errors import warn
from solver._base.labels import encode_labels
from solver._learning.spending import attempt_for_risk, coverage_of
from solver.guard._fitting import Fitting, Outcome
from solver.guard._log import Log, Schema, read_first_log, read_segments
from solver.guard._scores import OwnDoubt, Reference
from solver.guard._summary import CAUTION, Summary
from solver.guard._target import Target
from solver.guard._teaching import Labelled, store_examples
from solver.guard._truth import Examples, read_examples, read_truth
from solver.selective import Rule, VoidGuaranteeWarning, risk_at_coverage
from solver.selective._certifying import looks_reversed

# Real traffic repeats some of the examples. Beyond this share, they are the labelled rows.
_SUSPICIOUS_COPIES = 0.1
# The coverages at which a missed target is weighed up.
_COVERAGES = np.array([0.1, 0.2, 0.35, 0.5, 0.75, 1.0])
# A loss rate closer to the target than this would take labels beyond any budget.
_WITHIN_REACH = 0.95


def prepare(inputs: dict[str, Any], options: dict[str, Any]) -> tuple[Fitting, list[str]]:
    """Check the arguments of `Guard.fit`. Also return what the caller should be told of them."""
    target = Target.of(options, has_segments=options["by"] is not None)
    rng = as_generator(options["random_state"])
    schema, log = read_first_log(inputs, options["classes"], options["labels"] is not None)
    labels, losses = read_truth(schema, log, options["labels"], options["losses"])
    target.check_losses(losses)
    groups = options["groups"]
    groups = None if groups is None else encode_labels(groups, "groups", len(log))[1]
    by = read_segments(options["by"], log)
    examples = read_examples(schema, log, options["examples"])
    notes: list[str] = []
    if schema.has("certainty") and looks_reversed(log.doubt, losses):
        notes.append(
            "certainty runs the wrong way: the losses rise with it, but higher must mean more "
            "trusted. If it is an uncertainty, an entropy or a distance, pass its negative."
        )
        warn(notes[-1])
    reference = None if examples is None else _reference(examples, schema, log, rng, notes)
    data = Labelled(log, losses, labels, groups)
    return Fitting(schema, data, reference, target, by, rng, bool(options["verbose"])), notes


def summarize(fitting: Fitting, outcome: Outcome, notes: list[str]) -> Summary:
    target, losses = fitting.target, fitting.data.losses
    name = next(name for name in ("risk", "coverage", "cost") if getattr(target, name) is not None)
    value = getattr(target, name)
    by = None if fitting.by is None else fitting.by[outcome.rows]
    is_tested = not isinstance(outcome.score, OwnDoubt) or outcome.loser is not None
    if not is_tested and (fitting.schema.has("embeddings") or fitting.schema.has("features")):
        notes = [*notes, "The labels are too few to gain from embeddings or features."]
    return Summary(
        target=name,
        value=None if isinstance(value, Mapping) else value,
        counts_errors=target.max_loss is None and bool(np.isin(losses, (0, 1)).all()),
        n_rows=len(losses),
        mean_loss=float(losses.mean()),
        score=outcome.score.name,
        loser=None if outcome.loser is None else outcome.loser.name,
        n_taught=outcome.n_taught,
        coverage=coverage_of(outcome.rule, outcome.uncertainty, by),
        baseline_coverage=_baseline_coverage(fitting, outcome, by) if is_tested else None,
        labels_needed=_labels_needed(fitting, outcome),
        notes=notes,
    )


def _reference(
    examples: Examples, schema: Schema, log: Log, rng: np.random.Generator, notes: list[str]
) -> Reference | None:
    """Store the examples, unless they show by themselves that their vote would be noise."""
    assert log.embeddings is not None
    reference = store_examples(examples, schema.predicts_numbers, rng)
    if (copies := reference.neighbours.excess_of_copies(log.embeddings)) > _SUSPICIOUS_COPIES:
        notes.append(
            f"{CAUTION} about {copies:.0%} of the labelled rows are among the examples, which are "
            "therefore not used. If the model was trained on them, any guarantee is void."
        )
        warn(notes[-1], VoidGuaranteeWarning)
        return None
    if reference.neighbours.is_informative or examples.targets is None:
        return reference
    notes.append("The examples are not used, since their embeddings say little of their labels.")
    return None


def _baseline_coverage(fitting: Fitting, outcome: Outcome, by: NDArray[Any] | None) -> float | None:
    """What the doubt would get with all labels and the whole level. That rule is never used."""
    data, target = fitting.data, fitting.target
    if target.risk is None:
        return None
    doubt = data.log.doubt
    options = {"groups": data.groups, "by": fitting.by, "rng": fitting.rng, **target.test}
    rule = attempt_for_risk(doubt, data.losses, **options).rule
    return coverage_of(rule, doubt[outcome.rows], by)


def _labels_needed(fitting: Fitting, outcome: Outcome) -> int | None:
    """Estimate the labels that a missed risk takes, at the coverage that needs the fewest."""
    target, rule = fitting.target, outcome.rule
    if not isinstance(rule, Rule) or rule.certificate is None or rule.certificate.n_accepted:
        return None
    losses, risk = fitting.data.losses[outcome.rows] / target.largest_loss, target.unit_risk
    if risk == 0:
        return None
    seen = [risk_at_coverage(outcome.uncertainty, losses, float(each)) for each in _COVERAGES]
    counts = _COVERAGES * len(losses)
    # A few rows without an error prove little, so they are pooled with rows at half the target.
    rates = (counts * seen + 0.5) / (counts + 1 / risk)
    evidence = _COVERAGES * (risk - rates) ** 2 * (rates < _WITHIN_REACH * risk)
    if not evidence.any():
        return None
    best = evidence.argmax()
    accepted = rough_rows_needed(risk, rates[best], rule.certificate.confidence)
    # The estimate is rough, and these labels have just proved too few.
    needed = max(accepted / _COVERAGES[best], 1.5 * fitting.n_units)
    return int(float(f"{math.ceil(needed):.2g}"))


def rough_rows_needed(risk: float, rate: float, confidence: float) -> float:
    """Stand in for `rows_needed`, whose simulation can take far longer than the fit.

    This is twice the size at which one test passes in 9 samples of 10, by the normal law.
    """
    quantile = NormalDist().inv_cdf
    spreads = quantile(max(confidence, 0.5)) * math.sqrt(risk * (1 - risk))
    spreads += quantile(0.9) * math.sqrt(rate * (1 - rate))
    return 2 * (spreads / (risk - rate)) ** 2
