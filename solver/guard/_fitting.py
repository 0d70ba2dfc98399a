"""The bodies of `Guard.fit` and `Guard.calibrate`, on checked logs. Serving never imports them.

`_learning/spending.py` decides where each label goes. Here the log becomes its signals, of which
only the vote of stored rows needs labels: those of the random share.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from solver._base.arrays import Floats, Seed, as_generator
from solver._base.errors import warn
from solver._base.labels import Codes, encode_labels
from solver._learning.neighbours import store
from solver._learning.score import Score
from solver._learning.spending import count_first_rows, draw_rows, spend_labels
from solver._learning.table import Encoding
from solver._learning.training import LEAST_CATEGORY_ROWS
from solver.guard._file import Parts
from solver.guard._log import Log
from solver.guard._report import Report, labels_needed
from solver.guard._score import GuardScore, Voters, lengths_of, signals_of
from solver.guard._seen import FittedLog
from solver.guard._truth import Examples, LabelledLog
from solver.selective import Rule, RuleSet
from solver.selective._target import Target, coverage_of, find_copies

# Fewer stored rows than the first are too far apart to vote, and more than the second add little.
_LEAST_VOTERS, _MOST_VOTERS = 20, 10_000
# An embedding is unlike the stored ones if it is this many times shorter or longer than all.
_LENGTH_FACTOR = 3.0
# The log-likelihood ratio that refutes a random draw. One passes it about once in 100,000 logs.
_NO_RANDOM_DRAW = 14.0


def fit(
    data: LabelledLog, target: Target, random_state: Seed, verbose: bool
) -> tuple[GuardScore, Rule | RuleSet, Report, FittedLog | None]:
    schema, losses = data.schema, data.losses
    notes: list[str] = []
    target.check(losses)
    rng, examples = as_generator(random_state), None
    if data.examples is not None:
        examples = _store_examples(data.examples, schema.predicts_numbers, rng, notes)
    encoding = None if data.log.features is None else _encoding(data.log, notes)
    plain = signals_of(data.log, [], encoding)
    inputs = [*plain, *([] if data.log.embeddings is None else [data.log.embeddings])]
    if data.segments is not None:
        inputs.append(encode_labels(data.segments, "by")[1])
    copies = _copies(inputs, losses, data.is_example, notes)

    def doubt_alone(quiet: bool) -> Any:
        options: dict[str, Any] = {"groups": data.groups, "by": data.segments, "copies": copies}
        options |= {"random_state": random_state, "whole_ties": True, "quiet": quiet}
        return target.rule(data.log.doubt, losses, **options)

    rows = draw_rows(inputs, losses, data.groups, random_state)
    has_log_odds, has_embeddings = schema.classes is not None, data.log.embeddings is not None
    has_vote = examples is not None and examples.labels is not None
    n_first = count_first_rows(
        len(rows),
        target,
        has_log_odds=has_log_odds,
        has_doubt=has_log_odds or schema.has("certainty"),
        has_vote=has_vote,
        large=has_embeddings,
    )
    stores_rows = has_embeddings and n_first >= _LEAST_VOTERS
    if examples is None and encoding is None and not stores_rows:
        if has_embeddings:
            notes.append("The labels are too few to gain from embeddings without examples.")
        score, rule = GuardScore(Score(), [], None), doubt_alone(quiet=False)
        found = report(data, target, rule, data.log.doubt, slice(None))
        return score, rule, replace(found, signals=_names(score, data, []), notes=notes), None

    n_drawn = len(rows)
    if n_drawn < len(losses):
        others = draw_rows(inputs, losses, None, random_state)
        rows = np.append(rows, others[~np.isin(others, rows)])
    if target.confidence is None:  # Nothing is tested, so all rows of a group may teach.
        n_first = len(rows)
    log = data.log.take(rows)
    labels, groups, segments, own_copies = (
        None if each is None else each[rows]
        for each in (data.labels, data.groups, data.segments, copies)
    )
    voters = [] if examples is None else [examples]
    votes = [each.signals(log, verbose) for each in voters]
    if stores_rows:
        stored, vote = _store_first_rows(log, labels, losses[rows], groups, n_first, rng, verbose)
        voters, votes = [*voters, stored], [*votes, vote]
    signals = signals_of(log, votes, encoding)
    learned, rule, taught = spend_labels(
        signals,
        losses[rows],
        target,
        n_first=n_first,
        has_log_odds=has_log_odds,
        has_vote=has_vote,
        groups=groups,
        by=segments,
        copies=own_copies,
        random_state=random_state,
    )
    score = _without_unused(learned, voters, encoding)
    shown = slice(None) if target.confidence is None else slice(n_first, n_drawn)
    found = report(data, target, rule, learned(signals)[shown], rows[shown])
    names = ["the examples"] * (examples is not None) + ["the stored labelled rows"] * stores_rows
    found = replace(found, signals=_names(score, data, names), n_taught=len(taught), notes=notes)
    if target.risk is not None:  # That rule is never used, so it costs no confidence.
        alone = coverage_of(doubt_alone(quiet=True), data.log.doubt, data.segments)
        found = replace(found, baseline_coverage=alone)
    if target.confidence is not None:
        found = replace(found, n_certified=n_drawn - len(taught))
    ids = None if groups is None else [data.group_names[code] for code in np.unique(groups[taught])]
    return score, rule, found, FittedLog.of(data.log, losses, ids) if len(taught) else None


def calibrate(
    old: Parts, data: LabelledLog, uncertainty: Floats, target: Target, random_state: Seed
) -> tuple[Rule | RuleSet, Report]:
    """Certify the old guard's score on a log in which a loss of NaN is no label."""
    losses, by, log = data.losses, data.segments, data.log
    if losses is None or not (is_labelled := ~np.isnan(losses)).any():
        raise ValueError("calibrate needs labels or losses, but no row has one")
    labelled = log.take(np.flatnonzero(is_labelled))
    if old.seen is not None and (share := old.seen.share_of(labelled, losses[is_labelled])):
        raise ValueError(
            f"about {share:.0%} of the labelled rows are rows that the guard was fitted on, and a "
            "label that taught the score cannot certify it. Pass only rows that were logged since, "
            "or fit a new guard on all of them."
        )
    segments = np.zeros(len(losses), np.intp) if by is None else encode_labels(by, "by")[1]
    _check_sampling(old, data, uncertainty, segments, random_state)
    is_stored = np.zeros(len(losses), dtype=bool)
    for voters in filter(None, old.score.voters):
        assert labelled.embeddings is not None
        is_stored[is_labelled] |= voters.neighbours.copies(labelled.embeddings)
    notes: list[str] = []
    inputs = [log.doubt, uncertainty, segments]
    inputs += [] if log.embeddings is None else [log.embeddings]
    copies = _copies(inputs, losses, is_stored, notes)
    if old.seen is not None and data.groups is not None:
        copies = _without_returning(copies, old.seen.returning(data.group_names), data, notes)
    options: Any = {"groups": data.groups, "by": by, "copies": copies, "random_state": random_state}
    rule = target.rule(uncertainty, losses, capped=True, **options)
    found = report(data, target, rule, uncertainty, slice(None))
    return rule, replace(
        found, signals=old.report.signals, n_taught=old.report.n_taught, notes=notes
    )


def report(
    data: LabelledLog, target: Target, rule: Rule | RuleSet, uncertainty: Floats, rows: Any
) -> Report:
    """Report on a rule whose score no label taught. `uncertainty` is that of these `rows`."""
    value, losses = getattr(target, target.name), data.losses[~np.isnan(data.losses)]
    rules = rule.rules.values() if isinstance(rule, RuleSet) else [rule]
    n_units = len(losses) if data.groups is None else len(np.unique(data.groups))
    is_labelled = ~np.isnan(data.losses[rows])
    tested = uncertainty[is_labelled], data.losses[rows][is_labelled]
    return Report(
        target=target.name,
        value=None if isinstance(value, dict) else value,
        counts_errors=target.max_loss is None and bool(np.isin(losses, (0, 1)).all()),
        grouped=data.groups is not None,
        n_rows=len(losses),
        mean_loss=float(losses.mean()),
        signals=[],
        n_taught=0,
        n_certified=sum(each.certificate.n_rows for each in rules if each.certificate),
        coverage=coverage_of(
            rule, uncertainty, None if data.segments is None else data.segments[rows]
        ),
        baseline_coverage=None,
        labels_needed=labels_needed(rule, target, *tested, n_units),
        notes=[],
    )


def _copies(
    inputs: list[Any], losses: Floats, is_example: NDArray[np.bool_] | None, notes: list[str]
) -> Codes | None:
    """Mark retries, and rows among the examples: a rule must pass both with and without them.

    Such a row is no evidence if it leaked into the log, and is traffic if examples recur.
    """
    if (copies := find_copies(inputs, losses)) is None and len(inputs) > 1:
        copies = find_copies(inputs[:1], losses)  # A retry may ask a judge again, or take longer.
    if is_example is None or not is_example.any():
        return copies
    if (share := is_example.sum() / np.count_nonzero(~np.isnan(losses))) > 0.5:
        raise ValueError(
            f"{share:.0%} of the labelled rows are among the examples. A guarantee needs rows that "
            "the model was not trained on: label other rows, or, if the model never saw these, "
            "take them out of examples."
        )
    notes.append(
        f"{is_example.sum():,} labelled rows are among the examples, so the rule had to pass "
        "without them too."
    )
    return np.where(is_example, -1, np.arange(len(losses)) if copies is None else copies)


def _without_returning(
    copies: Codes | None, has_taught: NDArray[np.bool_], data: LabelledLog, notes: list[str]
) -> Codes | None:
    """The score knows the groups that taught it better than it will know new ones."""
    if not has_taught.any():
        return copies
    if has_taught.mean() > 0.9:
        raise ValueError(
            "nearly all of groups are ones that taught the score, and so cannot certify it. Pass "
            "rows of other groups, or if these are others, give them new labels."
        )
    notes.append(
        f"{has_taught.sum():,} groups may be ones that taught the score, so the rule had to pass "
        "without them too."
    )
    codes = np.arange(len(data.log)) if copies is None else copies
    return np.where(has_taught[data.groups], -1, codes)


def _check_sampling(
    old: Parts, data: LabelledLog, uncertainty: Floats, segments: Codes, random_state: Seed
) -> None:
    """Refuse labels that are clearly no random draw of the traffic under some threshold."""
    is_labelled, groups = ~np.isnan(data.losses), data.groups
    sizes = np.ones(len(uncertainty)) if groups is None else np.bincount(groups)[groups]
    rows = draw_rows([uncertainty, segments], is_labelled * 1.0, groups, random_state)
    is_filtered = sizes.max() > 1 and old.report.coverage ** len(rows) < math.exp(-_NO_RANDOM_DRAW)
    if is_filtered and coverage_of(old.rule, uncertainty, data.segments) == 1:
        raise ValueError(
            "the log holds only accepted rows, but with groups a row counts as its part of its "
            "whole group. Pass the rejected rows too, with None as their label."
        )
    for segment in np.unique(segments):
        own = rows[(segments[rows] == segment) & (uncertainty[rows] < np.inf)]
        own = own[uncertainty[own] <= uncertainty[own[is_labelled[own]]].max(initial=-np.inf)]
        if uneven := _uneven_labels(uncertainty[own], is_labelled[own], "an uncertainty"):
            raise ValueError(
                f"{uneven} Label all rows under a threshold, ties included, or a random sample of "
                "them, and pass None for the others."
            )
        if uneven := _uneven_labels(sizes[own], is_labelled[own], "a group size"):
            raise ValueError(
                f"{uneven} Label rows at one rate, or whole groups. Or draw one row from all the "
                "rows of each group, and pass only those."
            )


def _uneven_labels(values: Floats, is_labelled: NDArray[np.bool_], name: str) -> str | None:
    """Say so if labels are clearly denser on one side of some value."""
    levels, tie = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return None

    def log_likelihood(labelled: Any, rows: Any) -> Any:
        return xlogy(labelled, labelled / rows) + xlogy(rows - labelled, 1 - labelled / rows)

    counts = np.array([np.bincount(tie, is_labelled), np.bincount(tie)]).cumsum(axis=1)
    below, above = counts[:, :-1], counts[:, -1:] - counts[:, :-1]
    ratios = log_likelihood(*below) + log_likelihood(*above) - log_likelihood(*counts[:, -1])
    if ratios[cut := ratios.argmax()] <= _NO_RANDOM_DRAW:
        return None
    return (
        f"the labelled rows are no random draw: {below[0, cut]:,.0f} of {below[1, cut]:,.0f} rows "
        f"with {name} of up to {levels[cut]:.7g} have a label, but {above[0, cut]:,.0f} of the "
        f"next {above[1, cut]:,.0f}."
    )


def _store_examples(
    examples: Examples, are_numbers: bool, rng: np.random.Generator, notes: list[str]
) -> Voters | None:
    """Store the examples, unless they show by themselves that their vote would be noise."""
    embeddings, targets = examples.embeddings, examples.targets
    one_label, lengths = np.zeros(len(embeddings), np.intp), _length_limits(embeddings)
    if targets is None:  # Only the distance to the nearest example is left to use.
        halves = np.full(len(embeddings), 0.5)
        return Voters(store(embeddings, one_label, halves, rng), lengths=lengths)
    if are_numbers:
        low, high = targets.min(), targets.max()
        neighbours = store(embeddings, one_label, (targets - low) / (high - low or 1), rng)
        voters = Voters(neighbours, None, np.array([low, high]), lengths)
    else:
        labels, codes = encode_labels(targets, "examples[1]")
        voters = Voters(
            store(embeddings, codes, examples.shares, rng), tuple(labels), None, lengths
        )
    if voters.neighbours.is_informative:
        return voters
    notes.append("The examples are not used, since their embeddings say little of their labels.")
    return None


def _store_first_rows(
    log: Log,
    labels: NDArray[Any] | None,
    losses: Floats,
    groups: Codes | None,
    n_first: int,
    rng: np.random.Generator,
    verbose: bool,
) -> tuple[Voters, Floats]:
    """Store the random share, and return its signals of all rows. None votes on itself.

    The rows vote with their labels if neighbours share labels, and else with their losses.
    """
    first = slice(min(n_first, _MOST_VOTERS))
    own, voters = log.take(first), None
    assert own.embeddings is not None
    groups, lengths = None if groups is None else groups[first], _length_limits(own.embeddings)
    if labels is not None:
        names, codes = encode_labels(labels[first], "labels")
        voters = Voters(
            store(own.embeddings, codes, None, rng, groups), tuple(names), None, lengths
        )
    if voters is None or not voters.neighbours.is_informative:
        codes, success = np.zeros(len(own), np.intp), 1 - losses[first] / (losses[first].max() or 1)
        voters = Voters(store(own.embeddings, codes, success, rng, groups), lengths=lengths)
    signals = [voters.neighbours.own_signals(codes, voters.codes(own), groups)]
    if len(own) < len(log):
        signals.append(voters.signals(log.take(slice(len(own), None)), verbose))
    return voters, np.concatenate(signals)


def _length_limits(embeddings: NDArray[Any]) -> Floats:
    lengths = lengths_of(embeddings)
    return np.array([lengths.min() / _LENGTH_FACTOR, lengths.max() * _LENGTH_FACTOR])


def _encoding(log: Log, notes: list[str]) -> Encoding:
    """Number the categories. One too rare for a number is too rare for any round to weigh."""
    assert log.features is not None
    encoding = Encoding.learn(log.features, LEAST_CATEGORY_ROWS, most_categories=None)
    for place, width in enumerate(encoding.widths):
        if not width and not encoding.categories[place]:
            notes.append(
                f"{log.features.describe(place)} has no value that recurs often enough to learn "
                "from, so it is left out. Free text goes in as embeddings."
            )
            warn(notes[-1])
    return encoding


def _without_unused(learned: Score, voters: list[Voters], encoding: Encoding | None) -> GuardScore:
    """A guard keeps no embeddings or categories that its score does not read."""
    used = {column // 3 for column in learned.used_numbers}
    if encoding is not None:
        places = [place for place, each in enumerate(encoding.categories) if each is not None]
        unused = set(places) - {places[column] for column in learned.used_codes}
        kept = (() if place in unused else each for place, each in enumerate(encoding.categories))
        encoding = replace(encoding, categories=tuple(kept))
    return GuardScore(learned, [v if i in used else None for i, v in enumerate(voters)], encoding)


def _names(score: GuardScore, data: LabelledLog, voters: list[str]) -> list[str]:
    """Say in words what the score is made of. `voters` names each set of them."""
    schema, table, encoding = data.schema, data.log.features, score.encoding
    numbers = [f"the {part} {name}" for name in voters for part in ("vote of", *["nearest of"] * 2)]
    details = "the prediction" if schema.predicts_numbers else "the model's other outputs"
    numbers, codes = numbers + [details] * data.log.details.shape[1], []
    if encoding is not None and table is not None:
        for place, width in enumerate(encoding.widths):
            numbers += [table.describe(place)] * width
            codes += [table.describe(place)] * (encoding.categories[place] is not None)
    names = ["the model's own confidence"] * (schema.classes is not None or schema.has("certainty"))

    def named(of_numbers: list[int], of_codes: list[int]) -> list[str]:
        return [numbers[column] for column in of_numbers] + [codes[column] for column in of_codes]

    names += named(*score.learned.used_last())
    earlier = named(score.learned.used_numbers, score.learned.used_codes)
    names += [f"{name} (only in a cap)" for name in earlier if name not in names]
    return list(dict.fromkeys(names))
