"""The bundle method for a risk that the user supplies."""

import time
from typing import Any

from solver._base.checks import as_number, as_vector
from solver._optimize.bundle.driver import Bundle
from solver._optimize.report import warn_if_unfinished
from solver._optimize.result import Result
from solver._optimize.settings import MAX_ITER, TOL, Callback, Method, Settings
from solver._optimize.user_risk import Risk, UserRisk


def minimize(
    risk: Risk,
    theta0: Any,
    C: float,
    *,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    method: Method = "auto",
    callback: Callback | None = None,
    verbose: bool = False,
) -> Result:
    """Minimize `C/2 |theta|^2 + risk(theta)` for any convex risk, with a certificate.

    Parameters
    ----------
    risk : callable
        `risk(theta)` returns the value and a subgradient. It gets its own copy of `theta`.
    theta0 : array-like of shape (d,)
        The first point.
    C : float
        Positive. A larger C regularizes more, the opposite of scikit-learn's C.
    tol, max_iter, time_limit, method, callback, verbose
        As in `solve`.

    Returns
    -------
    Result

    Raises
    ------
    ValueError
        If `risk` returns NaN, infinity or the wrong shape, or its answers contradict convexity.
        Only the points that were tried can be compared, so the certificate relies on the risk
        being convex elsewhere.
    """
    started = time.perf_counter()
    settings = Settings(tol, max_iter, time_limit, method, callback, verbose)
    C = as_number(C, "C", above=0)
    theta = as_vector(theta0, "theta0").copy()
    oracle = UserRisk(risk, len(theta))
    result = Bundle(oracle, len(theta), settings).minimize(C, iter([theta]), started)
    warn_if_unfinished(result, settings, oracle)
    return result
