"""The iteration log, the callback, and the warning for a run that ends early."""

import warnings

from solver._base.checks import caller_level
from solver._optimize.oracle import Oracle
from solver._optimize.result import ConvergenceWarning, Progress, Result, Status
from solver._optimize.settings import Settings


def announce(progress: Progress, settings: Settings) -> Status | None:
    """Tell the log and the callback, which may stop the run."""
    if settings.verbose:
        _log_progress(progress)
    if settings.callback is not None:
        try:
            settings.callback(progress)
        except StopIteration:
            return Status.stopped
    return None


def _log_progress(progress: Progress) -> None:
    if progress.n_iter == 1:
        print(
            f"{'iter':>6} {'objective':>17} {'lower bound':>17} {'rel. gap':>10} "
            f"{'planes':>7} {'seconds':>9}"
        )
    print(
        f"{progress.n_iter:6d} {progress.objective:17.9e} {progress.lower_bound:17.9e} "
        f"{progress.relative_gap:10.2e} {progress.n_planes:7d} {progress.seconds:9.3f}",
        flush=True,
    )


def log_result(result: Result) -> None:
    print(f"{result.status} after {result.n_iter} oracle calls at C = {result.C:g}", flush=True)


def warn_if_unfinished(result: Result, settings: Settings, oracle: Oracle) -> None:
    if result.status in (Status.converged, Status.stopped):
        return
    cause, advice = _diagnose(result, settings, oracle)
    shortfall = (
        f"above tol={settings.tol:g}"
        if result.relative_gap > settings.tol
        else "within tol, but not yet small beside the gain over the starting point"
    )
    warnings.warn(
        f"The solver {cause} after {result.n_iter} oracle calls at C={result.C:g}. The gap is "
        f"{result.gap:.2e} and the relative gap {result.relative_gap:.2e}, {shortfall}. "
        f"The best point is returned, and its lower bound is valid. {advice}",
        ConvergenceWarning,
        stacklevel=caller_level(),
    )


def _diagnose(result: Result, settings: Settings, oracle: Oracle) -> tuple[str, str]:
    """What ended the run, and what to change."""
    if result.status is Status.stalled:
        advice = oracle.explain_stall(result.C, result.gap) or "Raise tol or C."
        if oracle.floor < 0 and result.lower_bound <= 0 <= result.objective:
            advice += " If the minimum is 0, no relative gap can be met: add 1 to the risk."
        return "stalled at the limit of rounding", advice
    advice = f"Raise {result.status}, tol or C, or continue with theta0=result.theta."
    if settings.method == "textbook":
        advice += " The default method needs far fewer calls."
    return f"reached {result.status}={getattr(settings, result.status):g}", advice
