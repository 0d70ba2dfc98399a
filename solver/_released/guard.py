"""Guards of 0.2.0. Their four scores are kept as they were saved, and evaluated as they were then.

A record is a dict of its fields and its "type", as in a file of version 1.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from solver._base.arrays import Floats
from solver._learning.neighbours import Neighbours
from solver._learning.signals import doubt_from_probability, rounded
from solver._released import Retired, State
from solver.guard._log import Input, Log, Schema
from solver.guard._score import Voters
from solver.selective import RuleSet

_SCORES = ("OwnDoubt", "FixedVote", "CappedVote", "Learned")
MOVED: dict[str, object] = {
    f"solver.guard.{path}": type(path.partition(".")[2], (Retired,), {})
    for path in (
        *(f"_scores.{name}" for name in (*_SCORES, "Reference", "Scaling", "Signals")),
        "_features.Encoding",
        "_summary.Summary",
    )
}
_CEILING = 10_000.0


class ReleasedScore:
    def __init__(self, saved: State) -> None:
        self._saved, self._kind = saved, _SCORES[_SCORES.index(saved["type"])]
        references = [saved["examples"]] if "examples" in saved else []
        references += saved["signals"]["references"] if self._kind == "Learned" else []
        self.voters = list(map(Voters.from_dict, references))

    def to_dict(self) -> State:
        return self._saved

    def __call__(self, log: Log) -> Floats:
        saved, doubt, votes = self._saved, log.doubt, [each.signals(log) for each in self.voters]
        if self._kind == "OwnDoubt":
            return doubt + 0.0
        if self._kind == "Learned":
            return self._learned(log, votes)
        vote = votes[0][:, 0]
        if self._kind == "FixedVote":
            return rounded(
                vote + (doubt_from_probability(-doubt) if saved["has_certainty"] else doubt)
            )
        beyond = rounded(doubt + 0.5 * vote) - saved["cap"]
        learned = np.minimum(rounded(doubt + saved["weight"] * vote), _CEILING - 1)
        return np.where(beyond < 0, learned, _CEILING + 1 + beyond)

    def _learned(self, log: Log, votes: list[Floats]) -> Floats:
        signals, scaling = self._saved["signals"], self._saved["scaling"]
        columns = [np.interp(log.doubt, *signals["doubt_map"]), log.details, *votes]
        given = [] if log.features is None else log.features.columns
        for column, encoding in zip(given, signals["encodings"], strict=True):
            if (categories := encoding["categories"]) is None:
                numbers = column.numbers()
                columns += [numbers, np.isnan(numbers)]
            else:
                codes = column.codes_in(categories, "features")
                columns.append(codes[:, None] == np.arange(len(categories)))
        clipped = np.clip(np.column_stack(columns), scaling["low"], scaling["high"])
        scaled = (clipped - scaling["mean"]) / scaling["scale"]
        scaled = np.ascontiguousarray(np.where(np.isnan(scaled), 0.0, scaled))
        return rounded((scaled * self._saved["weights"]).sum(axis=1))


def upgrade(old: State) -> State:
    """Turn the content of a file of version 1, or the state of a pickle, into that of version 2."""
    old = {name.lstrip("_"): _as_record(part) for name, part in old.items()}
    form, summary, score, rule = old["schema"], old["summary"], old["score"], old["rule"]
    inputs = [Input(each["name"], each["width"], each["columns"]) for each in form["inputs"]]
    schema = Schema(inputs, form["classes"], form["predicts_numbers"])
    rules = rule.rules.values() if isinstance(rule, RuleSet) else [rule]
    certificates = [each.certificate for each in rules if each.certificate]
    n_taught = 0 if score["type"] == "OwnDoubt" else summary["n_taught"]
    n_capped = n_taught if score["type"] == "CappedVote" else 0
    report = {k: v for k, v in summary.items() if k not in ("type", "score", "loser")} | {
        "grouped": any(each.grouped for each in certificates),
        "signals": [summary["score"]],
        "n_taught": n_taught,
        "n_certified": sum(each.n_rows for each in certificates) - n_capped,
    }
    return old | {
        "version": 2,
        "schema": replace(schema, classes=None).to_dict(),
        "classes": schema.classes,
        "report": report,
        "seen": None,
    }


def _as_record(value: Any) -> Any:
    if isinstance(value, Retired | Neighbours | Schema | Input):
        fields = {k: v for k, v in vars(value).items() if k not in ("_matrix", "_squares")}
        return {"type": type(value).__name__} | {k: _as_record(v) for k, v in fields.items()}
    return list(map(_as_record, value)) if isinstance(value, list) else value
