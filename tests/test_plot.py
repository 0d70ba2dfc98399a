import io
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

from solver import plot, solve
from solver.selective import Rule, audit, aurc, risk_coverage_curve, rule_for_risk, rules_for_risk

SCORES, LOSSES = [1, 2, 2, 3], [0, 0, 1, 1]


@pytest.fixture
def ax():
    return Figure().subplots()


def lines(ax):
    return {line.get_label(): line for line in ax.get_lines()}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def run_with_gaps(*gaps):
    records = [
        SimpleNamespace(n_iter=i + 1, seconds=i / 4, relative_gap=gap) for i, gap in enumerate(gaps)
    ]
    return SimpleNamespace(history=tuple(records))


def test_the_curve_the_floor_the_target_and_the_operating_point(ax):
    assert plot.risk_coverage(SCORES, LOSSES, rule=Rule(2, 0.5), risk=0.3, ax=ax) is ax
    assert legend(ax) == [
        "uncertainty, AURC 0.271",
        "accepts 50.0% at risk 0.25",
        "best possible, AURC 0.208",
        "target: risk 0.3",
    ]
    curve, point, floor, target = ax.get_lines()
    assert curve.get_xdata() == pytest.approx([0.25, 0.5, 0.75, 1])
    assert curve.get_ydata() == pytest.approx([0, 1 / 4, 1 / 3, 1 / 2])
    assert floor.get_ydata() == pytest.approx([0, 0, 1 / 3, 1 / 2])
    assert point.get_xydata().tolist() == [[0.5, 0.25]]
    assert list(target.get_ydata()) == [0.3, 0.3]
    ax.figure.savefig(io.BytesIO(), dpi=30)


def test_each_rule_is_marked_on_its_own_score(ax):
    scores = {"good": SCORES, "bad": [4, 3, 2, 1]}
    rules = {"bad": Rule(3), "good": Rule(-np.inf)}
    plot.risk_coverage(scores, LOSSES, rule=rules, best=False, ax=ax)
    good, nothing, bad, point = ax.get_lines()
    assert nothing.get_label() == "rejects everything"
    assert point.get_xydata().tolist() == [[0.5, 1]]
    assert point.get_color() == bad.get_color() != good.get_color() == nothing.get_color()


def test_long_curves_are_thinned_and_an_early_spike_does_not_set_the_scale(ax):
    scores = np.arange(50_000)
    errors = (scores == 0) | (scores >= 45_000)
    (line,) = plot.risk_coverage(scores, errors, best=False, ax=ax).get_lines()
    coverage, risk, _ = risk_coverage_curve(scores, errors)
    assert len(line.get_xdata()) <= 4000
    assert line.get_xdata()[[0, -1]].tolist() == [1 / 50_000, 1]
    assert line.get_ydata() == pytest.approx(np.interp(line.get_xdata(), coverage, risk))
    assert 0.1 < ax.get_ylim()[1] < 0.12


def test_a_second_call_keeps_the_first_curve_in_view_even_without_losses(ax):
    plot.risk_coverage(SCORES, [0, 0, 0, 0], ax=ax)
    plot.risk_coverage(SCORES, [0, 0, 40, 40], ax=ax)
    plot.risk_coverage(SCORES, LOSSES, ax=ax)
    assert 20 < ax.get_ylim()[1] < 25


def test_without_axes_a_new_figure_is_made():
    matplotlib.use("Agg")
    first, second = plot.risk_coverage(SCORES, LOSSES), plot.convergence(run_with_gaps(1, 0.1))
    assert first.figure is not second.figure
    plt.close(first.figure)
    plt.close(second.figure)


def test_convergence_draws_the_history_of_a_solve(ax):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 3))
    solution = solve(features, features[:, 0] > rng.normal(size=200), 0.01)
    assert plot.convergence(solution, ax=ax) is ax
    (line,) = ax.get_lines()
    assert line.get_xdata()[-1] == solution.n_iter > 1
    assert line.get_ydata()[-1] == pytest.approx(solution.gap / solution.objective)
    assert (ax.get_yscale(), ax.get_legend()) == ("log", None)


def test_a_gap_of_zero_or_infinity_can_be_drawn(ax):
    plot.convergence(
        {"a": run_with_gaps(np.inf, 0.1, 0), "b": run_with_gaps(0)}, x="seconds", ax=ax
    )
    assert legend(ax) == ["a", "b"]
    assert lines(ax)["a"].get_xydata()[1:].tolist() == [[0.25, 0.1], [0.5, np.finfo(float).eps]]
    ax.figure.savefig(io.BytesIO(), dpi=30)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"uncertainty": {}}, ValueError, "uncertainty is an empty dict"),
        ({"uncertainty": {"a": SCORES, "b": [np.nan] * 4}}, ValueError, "uncertainty has NaN"),
        ({"rule": 0.5}, TypeError, "rule must be a Rule"),
        ({"rule": {"other": Rule(1)}}, ValueError, "rule has the key 'other'"),
        ({"risk": -1}, ValueError, "risk must be at least 0"),
        ({"ax": "left"}, TypeError, "ax must be a matplotlib Axes"),
    ],
)
def test_bad_curves_draw_nothing(ax, options, error, message):
    with pytest.raises(error, match=message):
        plot.risk_coverage(**{"uncertainty": SCORES, "losses": LOSSES, "ax": ax, **options})
    assert not ax.get_lines()


@pytest.mark.parametrize(
    ("result", "x", "error", "message"),
    [
        ([1, 2], "n_iter", TypeError, "result must be a Result"),
        (run_with_gaps(), "n_iter", ValueError, "empty history"),
        (run_with_gaps(1), "time", ValueError, "x must be 'n_iter' or 'seconds'"),
    ],
)
def test_bad_results_draw_nothing(ax, result, x, error, message):
    with pytest.raises(error, match=message):
        plot.convergence(result, x=x, ax=ax)
    assert not ax.get_lines()


NAMES = ["_mine", "price_$_vs_cost_$", r"a\$b"]


def shown_texts(ax):
    """What a reader sees: the SVG holds text as text, and a formula as separate glyphs."""
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    return re.findall(r">([^<>]+)</text>", picture.getvalue())


def test_names_stay_text_in_legends_also_after_a_second_call(ax):
    ax.plot([0, 1], [0, 0.1], label="theirs")
    ax.plot([0, 1], [0, 0.1], label="_hidden")
    for name in NAMES:
        plot.risk_coverage({name: SCORES}, LOSSES, best=False, ax=ax)
    assert legend(ax) == ["theirs", *(f"{name}, AURC 0.271" for name in NAMES)]
    assert set(legend(ax)) <= set(shown_texts(ax))
    other = plot.convergence(dict.fromkeys(NAMES, run_with_gaps(1, 0.1)), ax=Figure().subplots())
    assert set(NAMES) <= set(shown_texts(other))


def test_a_vertical_line_does_not_set_the_scale_and_a_horizontal_one_does(ax):
    ax.axvline(0.8)
    plot.risk_coverage(range(100), np.arange(100) == 99, ax=ax)
    assert ax.get_ylim()[1] < 0.011
    plot.risk_coverage(range(100), np.arange(100) == 99, risk=0.1, ax=ax)
    assert 0.1 < ax.get_ylim()[1] < 0.11


def test_weights_reach_the_curve_its_area_and_the_operating_point(ax):
    weights = [1, 2, 3, 4]
    plot.risk_coverage(SCORES, LOSSES, rule=Rule(3), sample_weight=weights, ax=ax)
    area = aurc(np.repeat(SCORES, weights), np.repeat(LOSSES, weights))
    assert legend(ax)[:2] == [f"uncertainty, AURC {area:.3g}", "accepts 60.0% at risk 0.5"]
    assert ax.get_lines()[0].get_xdata() == pytest.approx([0.1, 0.4, 0.6, 1])


GRID = np.linspace(0, 1, 3000)
BY = np.resize(NAMES, 3000)
RULES = rules_for_risk(GRID, GRID > 0.7, 0.05, by=BY, confidence=0.95)


@pytest.mark.parametrize(
    "place", [lambda f: f.subplots(), lambda f: f.add_axes((0.3, 0.2, 0.6, 0.6))]
)
def test_segments_show_the_certificates_risks_targets_and_coverages(place):
    ax = place(Figure())
    right_edge = ax.get_position().x1
    assert plot.segments(RULES, ax=ax) is ax
    certificates = [rule.certificate for rule in RULES.rules.values()]
    assert list(lines(ax)["observed"].get_xdata()) == [c.observed_risk for c in certificates]
    assert list(lines(ax)["target"].get_xdata()) == [0.05] * 3
    beside = ax.figure.axes[1]
    assert [bar.get_width() for bar in beside.patches] == [
        c.n_accepted / 1000 for c in certificates
    ]
    assert ax.get_position().x1 < beside.get_position().x1 == pytest.approx(right_edge)
    assert set(NAMES) <= set(shown_texts(ax))


def test_segments_of_an_audit_mark_the_alarm_and_keep_it_among_many(ax):
    by = np.where(np.arange(3000) % 10, BY, np.arange(3000).astype(str))
    found = audit(RULES, np.zeros(3000), by == "_mine", by=by)
    plot.segments(found, ax=ax)
    ((risk, place),) = lines(ax)["alarm"].get_xydata()
    assert (risk, ax.get_yticklabels()[int(place)].get_text()) == (1, "_mine")
    assert ax.get_ylabel() == "100 of 303 segments"


def test_an_audit_is_drawn_with_its_interval_target_and_alarms(ax):
    rule = rule_for_risk(GRID, GRID > 0.7, 0.05, confidence=0.95)
    found = audit(rule, np.zeros(3000), (np.arange(3000) % 5 == 0) & (GRID > 0.5))
    assert plot.audit(found, ax=ax) is ax
    assert lines(ax)["risk so far"].get_xydata()[-1].tolist() == [2999, found.risk]
    assert lines(ax)[f"alarm at row {found.alarm_row:,}"].get_xdata()[0] == found.alarm_row
    assert {"target: 5%", "95% interval"} < set(legend(ax))
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 2999, 1]) == set(found.risk_interval)
    assert found.risk_interval[1] < ax.get_ylim()[1] < 0.2


def test_an_audit_of_unbounded_losses_has_no_band(ax):
    plot.audit(audit(Rule(9), SCORES, [1, 2, 3, 40]), ax=ax)
    assert legend(ax) == ["risk so far"]


def test_a_comparison_marks_capped_runs_and_names_drop_outs(ax):
    runs = [(100, "solve", 0.01, "converged"), (100, "SCS", None, "too_many_pairs")]
    runs += [(100, "OSQP", 1, "converged"), (300, "OSQP", 60, "capped")]
    keys = ("n_rows", "contestant", "seconds", "outcome")
    records = [dict(zip(keys, run, strict=True)) for run in runs]
    assert plot.comparison(SimpleNamespace(records=records), ax=ax) is ax
    assert legend(ax) == [
        "solve",
        "SCS (too many pairs at 100 rows)",
        "OSQP",
        "capped: takes longer than this",
    ]
    assert lines(ax)["OSQP"].get_xydata().tolist() == [[100, 1], [300, 60]]
    marked = [line.get_xydata().tolist() for line in ax.get_lines() if line.get_marker() == "^"]
    assert marked == [[[300, 60]], []]
    ax.figure.savefig(io.BytesIO(), dpi=30)


@pytest.mark.parametrize(
    ("draw", "subject", "error", "message"),
    [
        (plot.segments, Rule(1), TypeError, "source must be a RuleSet or an Audit"),
        (plot.segments, audit(Rule(1), [0]), ValueError, "no segments"),
        (
            plot.segments,
            rules_for_risk([0], [0], 0.1, by=[0], confidence=None),
            ValueError,
            "Pass their audit",
        ),
        (plot.audit, audit(Rule(1), [0]), ValueError, "no accepted row with a label"),
        (plot.audit, Rule(1), TypeError, "audit must be an Audit"),
        (plot.comparison, [], TypeError, "comparison must be a Comparison"),
    ],
)
def test_the_wrong_subject_draws_nothing(ax, draw, subject, error, message):
    with pytest.raises(error, match=message):
        draw(subject, ax=ax)
    assert not ax.get_lines()


def test_a_missing_matplotlib_names_the_install_command():
    code = "import sys; sys.modules['matplotlib'] = None; import solver.plot"
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root)
    assert 'pip install "sele-solver[plot]"' in done.stderr
