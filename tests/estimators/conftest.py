import pytest


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """Small forests halve the time of these tests, and make no claim of theirs easier to meet."""
    monkeypatch.setattr("solver.estimators._forest._ROUNDS", 8)
