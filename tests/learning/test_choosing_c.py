"""The choice of C on validation rows."""

import numpy as np

from solver.estimators import UncertaintyRanker


def collinear_rows():
    """The losses follow the small difference of two columns, which a large C cannot see."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) + 0.1 * rng.normal(size=(600, 2))
    return X, X[:, 0] - X[:, 1] + 0.02 * X[:, 0] > 0.1


def test_C_is_weakened_where_validation_asks_for_it():
    X, losses = collinear_rows()
    chosen = UncertaintyRanker("linear", random_state=0).fit(X, losses)
    assert chosen.alpha_ < 0.01
    assert (
        chosen.validation_aurc_
        < UncertaintyRanker("linear", alpha=10).fit(X, losses).validation_aurc_
    )


def test_a_label_that_only_validation_rows_have_gets_weights():
    X, losses = collinear_rows()
    labels = np.maximum(np.arange(600) - 590, 0)
    ranker = UncertaintyRanker("linear", random_state=0).fit(X, losses, labels)
    assert np.isfinite(ranker.predict(X, labels)).all()
