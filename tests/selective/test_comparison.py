import json

import numpy as np
import pandas as pd
import pytest

from solver.selective import aurc, compare_scores


def sample(rows):
    rng = np.random.default_rng(0)
    doubt = rng.random(rows)
    scores = {"doubt": doubt, "noisy": doubt + rng.normal(0, 0.3, rows)}
    return scores, 1.0 * (rng.random(rows) < 0.05 + 0.5 * doubt**2)


@pytest.mark.parametrize("rows", [200, 2500])
def test_the_interval_is_that_of_the_plain_paired_bootstrap(rows):
    scores, errors = sample(rows)
    found = compare_scores(scores, errors, confidence=0.8)
    resampled = [
        aurc(scores["doubt"][drawn], errors[drawn]) - aurc(scores["noisy"][drawn], errors[drawn])
        for drawn in np.random.default_rng(1).integers(rows, size=(1000, rows))
    ]
    estimate, low, high = found.differences["doubt", "noisy"]
    assert found.aurc == {name: aurc(score, errors) for name, score in scores.items()}
    assert estimate == found.aurc["doubt"] - found.aurc["noisy"]
    assert [low, high] == pytest.approx(np.quantile(resampled, [0.1, 0.9]), abs=0.1 * (high - low))
    assert found.differences["noisy", "doubt"] == (-estimate, -high, -low)


def test_the_interval_widens_with_few_errors_however_many_rows_there_are():
    scores, errors = sample(500)[0], np.arange(500) < 4
    _, low, high = compare_scores(scores, errors, confidence=0.8).differences["doubt", "noisy"]
    resampled = [
        aurc(scores["doubt"][drawn], errors[drawn]) - aurc(scores["noisy"][drawn], errors[drawn])
        for drawn in np.random.default_rng(1).integers(500, size=(300, 500))
    ]
    assert high - low > 1.2 * np.ptp(np.quantile(resampled, [0.1, 0.9]))
    assert compare_scores(scores, np.zeros(500)).differences["doubt", "noisy"] == (0, 0, 0)
    _, low, high = compare_scores(scores, np.arange(500) < 1).differences["doubt", "noisy"]
    assert low <= 0 <= high


def test_copies_in_a_group_do_not_narrow_the_interval():
    scores, errors = sample(200)
    groups = np.repeat(np.arange(200), np.random.default_rng(0).integers(1, 30, 200))
    copies = {name: score[groups] for name, score in scores.items()}
    _, low, high = compare_scores(scores, errors).differences["doubt", "noisy"]
    grouped = compare_scores(copies, errors[groups], groups=groups).differences["doubt", "noisy"]
    assert grouped[1:] == pytest.approx((low, high), abs=0.1 * (high - low))


def test_the_report_says_which_scores_are_clearly_worse():
    scores, errors = sample(300)
    table = pd.DataFrame({"doubt": scores["doubt"], "twice": 2 * scores["doubt"], "flat": 0})
    found = compare_scores(table, errors)
    assert found == compare_scores(table, errors)
    assert found.differences["doubt", "twice"] == (0, 0, 0)
    _, best, twice, flat = str(found).splitlines()
    assert (best.split()[0], best.split()[-1]) == ("doubt", "lowest")
    assert twice.endswith("not clearly worse")
    assert flat.endswith("  worse")
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False)) == found.to_dict()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"scores": [1, 2]}, TypeError, "scores must be a dict"),
        ({"scores": {}}, ValueError, "scores is empty"),
        ({"scores": {"a": [1]}}, ValueError, r"scores\['a'\] has 1 rows"),
        ({"scores": {"a": [1, np.nan]}}, ValueError, r"scores\['a'\] has NaN.*row 1"),
        ({"groups": [7, 7]}, ValueError, "at least two rows, in different groups"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        compare_scores(**{"scores": {"a": [1, 2]}, "losses": [0, 1], **arguments})
