"""The comparison of scores, on small stand-ins for the public data."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import Run, auto_score
from tests.estimators.problems import noisy_region, uneven_noise


def test_the_study_reports_a_gain_where_there_is_one(tmp_path, monkeypatch):
    monkeypatch.setattr(auto_score, "REGRESSORS", {"boosted trees": auto_score.REGRESSORS["ridge"]})
    for name, (X, y) in {
        "letter": noisy_region(2000),
        auto_score.HOUSING: uneven_noise(2000),
    }.items():
        np.savez(tmp_path / f"{name}.npz", X=X, y=y)
    run = Run(tmp_path, quick=True)
    areas = pd.DataFrame(auto_score.areas(run))
    assert (areas.auto / areas.baseline < 0.6).tolist() == [True, True]
    assert (areas.noise < 0.1).all()
    assert next(auto_score.certified_housing(run))["missed_of_accepted"] < 0.12


def test_summary_is_the_geometric_mean_and_the_worst_ratio():
    areas = pd.DataFrame({"baseline": [8, 1], "boosted": 1, "auto": [1, 2]})
    row = next(auto_score.summary({"areas": areas}))
    assert (row["geometric mean"], row["worst"]) == pytest.approx((0.5, 2))
