"""Duals, standardizing, resuming and constraints give on Dask what they give in memory."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from solver import solve, solve_constrained, solve_path
from tests.distributed.helpers import chunk_labels, chunked, from_blocks
from tests.naive_dual import by_hand, draw, proven_bound

C, SIZES = 1e-2, (0, 70, 50, 0, 80)
PER_ROW = ("sample_weight", "predictions", "offset")
OPTIONS = [
    (),
    ("standardize",),
    ("sample_weight", "offset", "penalty"),
    ("standardize", "sample_weight", "predictions", "shared_weights", "l1", "bounds"),
]
pytestmark = pytest.mark.parametrize("parts", [1, "chunks"])


def both(names, parts, seed=0):
    """The arguments of `solve` on Dask, and the same problem in memory."""
    features, losses, options = draw(seed, sum(SIZES), 4, names)
    if "sample_weight" in names:
        options["sample_weight"][70:120] = 0  # A whole chunk.
    lazy = {k: chunked(v, SIZES) if k in PER_ROW else v for k, v in options.items()}
    lazy |= {"features": chunked(features, SIZES), "losses": chunked(losses, SIZES), "parts": parts}
    if parts == "chunks":
        options["parts"] = chunk_labels(SIZES)
    return lazy, (features, losses, C, options)


@pytest.mark.parametrize("names", OPTIONS)
def test_the_duals_prove_the_bound_and_resume_the_run(names, parts):
    lazy, eager = both(names, parts)
    solution = solve(**lazy, C=C, dual=True)
    assert solution.converged
    assert proven_bound(solution.dual, *eager) == pytest.approx(solution.lower_bound, rel=1e-9)
    again = solve(**lazy, C=C, dual=True, theta0=solution)
    assert again.converged
    assert again.n_iter <= 2
    assert proven_bound(again.dual, *eager) == pytest.approx(again.lower_bound, rel=1e-9)


def test_duals_on_a_path_and_where_there_is_nothing_to_rank(parts):
    lazy, (features, losses, _, options) = both(["sample_weight"], parts)
    for values in (losses, np.ones(len(losses))):
        for found in solve_path(**lazy | {"losses": values}, Cs=[1e3, 0.1], dual=True):
            bound = proven_bound(found.dual, features, values, found.C, options)
            assert bound == pytest.approx(found.lower_bound, rel=1e-9)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
def test_duals_of_another_problem_give_no_false_bound(parts):
    lazy, (features, losses, _, options) = both((), parts)
    best = solve(features, losses, C, **options, tol=1e-8)
    for other in (
        solve(features, 3 * losses, C, dual=True),
        solve(features, losses[::-1], C, dual=True),
        solve(features, losses, C, dual=True, parts=np.arange(200) % 2),
        solve(features[:150], losses[:150], C, dual=True),
    ):
        assert solve(**lazy, C=C, theta0=other, max_iter=1).lower_bound <= best.objective


@pytest.mark.parametrize("names", [(), ("sample_weight", "predictions", "l1", "bounds")])
@pytest.mark.parametrize(
    "kinds", [[np.asarray] * 3, [sparse.csr_array, np.asarray, sparse.coo_array]]
)
def test_standardizing_equals_doing_it_by_hand(names, kinds, parts):
    lazy, (features, losses, _, options) = both(("standardize", *names), parts, seed=1)
    features[:, 1] = 7.0  # A constant column.
    blocks = [kind(block) for kind, block in zip(kinds, np.split(features, [70, 120]), strict=True)]
    found = solve(**lazy | {"features": from_blocks(blocks)}, C=C, tol=1e-7)
    columns, plain = by_hand(features, options)
    expected = solve(columns, losses, C, **plain, tol=1e-7)
    assert found.objective == pytest.approx(expected.objective, rel=2e-7)
    labels = options.get("predictions")
    assert (
        np.ptp(found.uncertainty(features, labels) - expected.uncertainty(columns, labels)) < 0.02
    )


def test_standardizing_names_a_bad_value(parts):
    features, losses, _ = draw(0, 200, 4, ())
    features[150, 2] = np.nan
    with pytest.raises(ValueError, match="NaN or a missing value at row 150, column 2"):
        solve(chunked(features, SIZES), losses, C, parts=parts, standardize=True)


def test_constraints(parts):
    lazy, (features, losses, _, options) = both(("standardize", "sample_weight"), parts)
    theta = cp.Variable(4)
    model = {"theta": theta, "constraints": [theta[0] <= theta[1]], "C": C, "tol": 1e-6}
    found = solve_constrained(**lazy, **model, dual=True)
    expected = solve_constrained(features, losses, **options, **model)
    assert found.converged
    assert found.objective == pytest.approx(expected.objective, rel=2e-6)


def test_l1_on_more_columns_than_rows(parts):
    features, losses, _ = draw(0, 200, 1200, ())
    labels = chunk_labels(SIZES) if parts == "chunks" else 1
    found = solve(chunked(features, SIZES), losses, C, l1=0.1, parts=parts)
    expected = solve(features, losses, C, l1=0.1, parts=labels)
    assert found.converged
    assert found.objective == pytest.approx(expected.objective, rel=2e-4)
    assert 0 < np.count_nonzero(found.theta) < 100


def test_memory_follows_the_entries_of_hashed_features(parts):
    rng = np.random.default_rng(0)
    features = sparse.random_array((200, 2**16), density=1e-4, format="csr", rng=rng)
    options = {"losses": rng.random(200), "predictions": np.arange(200) % 20, "C": C}
    expected = solve(features, **options, parts=np.arange(200) // 100 if parts != 1 else 1)
    lazy = from_blocks([features[:100], features[100:]])
    tracemalloc.start()
    found = solve(lazy, **options, parts=parts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.objective == pytest.approx(expected.objective, rel=2e-4)
    assert peak < 3 * found.theta.nbytes
