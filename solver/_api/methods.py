"""Which method solves a problem."""

from solver._optimize.bundle.method import Bundle
from solver._optimize.loop import Method
from solver._optimize.regularizer import Regularizer
from solver._optimize.settings import Settings
from solver._risk.features import DenseFeatures, SparseFeatures
from solver._risk.oracle import RankingOracle, SeleOracle
from solver._splitting.auto import LEAST_FREEDOM, Auto
from solver._splitting.method import Splitting
from solver._splitting.shape import Shape


def choose_method(oracle: RankingOracle, regularizer: Regularizer, settings: Settings) -> Method:
    """One method serves all of a path. `regularizer` is that of its largest C."""
    if not (
        isinstance(oracle, SeleOracle)
        and isinstance(oracle.features, DenseFeatures | SparseFeatures)
    ):
        if settings.method == "splitting":
            raise ValueError("method='splitting' needs features in memory; on Dask, use 'bundle'")
    elif settings.method == "splitting":
        return Splitting(oracle, Shape(oracle, regularizer), settings.tol)
    elif settings.method == "auto" and regularizer.dimension >= LEAST_FREEDOM * len(oracle.rows):
        return Auto(oracle, regularizer, Shape(oracle, regularizer), settings.tol)
    return Bundle(oracle, regularizer, textbook=settings.method == "textbook")
