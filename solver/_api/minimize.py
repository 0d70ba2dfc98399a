"""The bundle method for a risk that the user supplies."""

from typing import Literal

from solver._api.arguments import Bounds, PerColumn, RegularizerArguments
from solver._base.arrays import VectorLike, as_number, as_vector
from solver._base.jit import clock
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate
from solver._optimize.loop import (
    MAX_ITER,
    TOL,
    Callback,
    Settings,
    Start,
    run,
    warn_if_unfinished,
)
from solver._optimize.result import Result
from solver._optimize.user_risk import Risk, UserRisk
from solver._risk.layout import Layout


def minimize(
    risk: Risk,
    theta0: VectorLike | Result,
    C: float,
    *,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    method: Literal["auto", "bundle", "textbook"] = "auto",
    callback: Callback | None = None,
    verbose: bool = False,
) -> Result:
    """Minimize `C/2 |theta|^2 + risk(theta)` for any convex risk, with a certificate.

    Parameters
    ----------
    risk : callable
        `risk(theta)` returns the value and a subgradient. It gets its own copy of `theta`.
    theta0 : array-like of shape (d,), or an earlier Result
        The first point. It is moved into the bounds.
    C : float
        Positive. A larger C regularizes more, the opposite of scikit-learn's C.
    penalty, l1, bounds
        As in `solve`, with one number for each entry of theta. `risk` is only called within the
        bounds. Constraints go here: an infinite risk cannot stand for one.
    tol, max_iter, time_limit, method, callback, verbose
        As in `solve`. "auto" is "bundle" here.

    Returns
    -------
    Result

    Raises
    ------
    ValueError
        If `risk` returns the wrong shape, or NaN or infinity at `theta0`, or its answers contradict
        convexity. Only the points that were tried can be compared, so the certificate relies on the
        risk being convex elsewhere. From an overflow at any other point, the method steps back.

    Examples
    --------
    >>> def distance(theta):
    ...     return abs(theta[0] - 3), np.sign(theta - 3)
    >>> minimize(distance, [0.0], C=0.1, bounds=(0, 2)).theta
    array([2.])
    """
    started = clock()
    settings = Settings(tol, max_iter, time_limit, method, callback, verbose)
    if settings.method == "splitting":
        raise ValueError("method='splitting' needs the ranking loss of solve; use 'bundle' here")
    C = as_number(C, "C", above=0)
    theta = as_vector(theta0.theta if isinstance(theta0, Result) else theta0, "theta0").copy()
    options = RegularizerArguments(penalty, l1, bounds).checked(len(theta))
    regularizer, oracle = options.regularizer(C, Layout(len(theta))), UserRisk(risk, len(theta))
    bundle = Bundle(oracle, regularizer, textbook=method == "textbook")
    start = Start(iter([regularizer.project(theta)]))
    try:
        result = run(bundle, Certificate(oracle, regularizer, None), start, settings, started)
    except RuntimeError as error:
        # The method is a generator, which disguises a StopIteration that the risk raised.
        if isinstance(error.__cause__, StopIteration):
            raise error.__cause__ from None
        raise
    warn_if_unfinished(result, settings, oracle)
    return result
