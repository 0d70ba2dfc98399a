"""Labels and X in the forms that users have."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from solver.estimators import SelectiveClassifier, UncertaintyRanker
from tests.estimators.problems import Echo, frozen_logistic, noisy_region


def assert_learns(estimator, X, y, gain=0.75, **options):
    model = SelectiveClassifier(estimator, coverage=0.6, cv=2, random_state=0, **options).fit(X, y)
    assert model.score_model_ == "auto"
    assert model.validation_aurc_ < gain * model.baseline_aurc_
    assert np.isfinite(model.uncertainty(X)).all()
    accepted = model.accept(X)
    assert model.losses(X, y)[accepted].mean() < model.losses(X, y)[~accepted].mean() / 2
    return model


@pytest.mark.parametrize(
    "labels",
    [["no", "yes"], [False, True], [-1, 1], [1, 2, 3], [2.0, 4.0], pd.Categorical(["b", "a"])],
)
@pytest.mark.parametrize("score_model", ["baseline", "linear", "auto"])
def test_labels_of_any_kind(labels, score_model):
    X, codes = noisy_region(400)
    codes[X[:, 2] > 1] = len(labels) - 1
    y = pd.Series(labels).iloc[codes]
    model = SelectiveClassifier(LogisticRegression(), score_model=score_model, alpha=0.01, cv=2)
    model.set_params(coverage=0.5, random_state=0).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    predictions = model.predict(X)
    assert predictions.dtype == np.asarray(y).dtype
    np.testing.assert_array_equal(model.losses(X, y), predictions != np.asarray(y))
    assert model.losses(X, y)[model.accept(X)].mean() < model.losses(X, y).mean()


@pytest.mark.parametrize(
    ("y", "error", "words"),
    [
        (["a", None] * 10, ValueError, "missing label at row 1"),
        (["a", 1] * 10, TypeError, "y must hold labels that can be sorted"),
        (["a", "b"] * 10, TypeError, "y holds labels such as 'a'"),
        ([0.5, 1.5] * 10, ValueError, "continuous"),
        ([0, 1] * 9, ValueError, "y has 18 rows"),
    ],
)
def test_bad_labels(y, error, words):
    with pytest.raises(error, match=words):
        SelectiveClassifier(frozen_logistic()).fit(noisy_region(20)[0], y)


@pytest.mark.parametrize("score_model", ["auto", "linear", "quadratic"])
def test_a_class_never_predicted_while_fitting(score_model):
    rng = np.random.default_rng(0)
    p = rng.uniform(size=400)
    X, y = np.column_stack([p, 1 - p, 0 * p]), (rng.random(400) < 0.5 * (p > 0.5)).astype(int)
    model = SelectiveClassifier(FrozenEstimator(Echo(3)), score_model=score_model, random_state=0)
    new = np.array([[0.1, 0.1, 0.8]])
    assert model.fit(X, y).accept(new).all()
    assert model.score_model_ == score_model
    assert model.predict(new) == 2
    # Only "auto" has something to go on: the model's own confidence.
    assert np.isfinite(model.uncertainty(new)).all() == (score_model == "auto")
    model.set_params(coverage=1.0).fit(X, y)
    assert model.accept(new).all() == (score_model == "auto")


@pytest.mark.parametrize("n_rare", [1, 2])
def test_a_class_with_one_or_two_rows(n_rare):
    X, y = noisy_region(120)
    y = 2 * y
    y[:n_rare] = 1
    sizes = set()
    for seed in range(12):
        model = SelectiveClassifier(LogisticRegression(), score_model="linear", alpha=0.1, cv=2)
        model.set_params(coverage=0.5, calibration_size=0.5, random_state=seed).fit(X, y)
        assert model.classes_.tolist() == [0, 1, 2]
        most_likely = model.classes_[model.predict_proba(X).argmax(axis=1)]
        np.testing.assert_array_equal(most_likely, model.predict(X))
        sizes.add(len(model.estimator_.classes_))
    assert sizes == {2, 3}


@pytest.mark.filterwarnings("ignore::solver.estimators.FallbackWarning")
def test_the_smaller_of_two_classes_has_two_rows():
    X, y = noisy_region(200)[0], np.arange(200) < 2
    for seed in range(12):
        model = SelectiveClassifier(LogisticRegression(), coverage=0.5, random_state=seed)
        assert model.fit(X, y).estimator_.classes_.tolist() == [False, True]


def messy_frame(n_rows):
    """Labels are noise in one city, which the model's confidence cannot express."""
    X, y = noisy_region(n_rows)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(n_rows) < 0.05, np.nan, X[:, 0]),
            "city": pd.Categorical(
                np.where(X[:, 1] > 0.5, "Brno", rng.choice(["Oslo", None], n_rows))
            ),
            "note": [f"ticket {k} about item {k % 7}" for k in rng.integers(99, size=n_rows)],
            "count": pd.array(rng.choice([1, 2, None], n_rows), dtype="Int64"),
            "when": pd.to_datetime(rng.integers(10**9, size=n_rows), unit="s"),
        },
        index=rng.permutation(n_rows) + 5,
    )
    return frame, pd.Series(y, index=frame.index)


class Untouched(TransformerMixin, BaseEstimator):
    """Checks its input. Like many a user's step, it has no fitted state."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        pd.testing.assert_frame_equal(X, messy_frame(900)[0].loc[X.index])
        return X


def test_a_messy_data_frame_reaches_the_pipeline_untouched():
    frame, y = messy_frame(900)
    columns = make_column_transformer(
        (SimpleImputer(), ["amount"]), (OneHotEncoder(), ["city"]), (TfidfVectorizer(), "note")
    )
    model = assert_learns(make_pipeline(Untouched(), columns, LogisticRegression()), frame, y)
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    with pytest.raises(ValueError, match="feature names"):
        model.accept(frame[frame.columns[::-1]])


def test_a_model_that_reads_categories_itself():
    frame, y = messy_frame(900)
    model = HistGradientBoostingClassifier(max_iter=5, max_depth=1)
    assert_learns(model, frame[["amount", "city"]], y)


def test_polars():
    X, y = noisy_region(700)
    frame = pl.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0.5, "noisy", "clean")})
    frame = frame.with_columns(struct=pl.struct("a", "b"), array=pl.concat_arr("a", "a"))
    columns = make_column_transformer(("passthrough", ["a"]))
    pipeline = make_pipeline(columns, LogisticRegression())
    assert_learns(pipeline, frame, pl.Series(y), extra_columns=["b", "array"])


def documents(n_rows):
    X, y = noisy_region(n_rows)
    return [
        f"{'good' if a > 0 else 'bad'} {'perhaps' if b > 0.5 else 'surely'} item {k % 50}"
        for k, (a, b, _) in enumerate(X)
    ], y


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_documents(container):
    texts, y = documents(700)
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    model = assert_learns(pipeline, container(texts), y)
    assert not hasattr(model, "n_features_in_")
    assert model.accept(["good surely", "good perhaps unheard"]).tolist()[1] is False


@pytest.mark.filterwarnings("ignore:The uncertainty score leaves out column 0")
def test_rows_that_only_the_model_can_read():
    X, y = noisy_region(400)
    rows = [{"a": a, "b": b} for a, b, _ in X]
    model = SelectiveClassifier(make_pipeline(DictVectorizer(), LogisticRegression()), cv=2)
    assert np.isfinite(model.fit(rows, y).uncertainty(rows)).all()
    with pytest.raises(ValueError, match="finds no numbers, dates or strings"):
        model.set_params(score_model="linear").fit(rows, y)


@pytest.mark.parametrize(("form", "padding"), [(sparse.coo_array, 5), (sparse.csc_matrix, 10**5)])
def test_sparse(form, padding):
    X, y = noisy_region(700)
    noise = sparse.random_array((700, padding), density=1 / padding, rng=0)
    assert_learns(LogisticRegression(), form(sparse.hstack([noise, sparse.csr_array(X)])), y)


def test_linear_reads_wide_sparse_input():
    rng = np.random.default_rng(0)
    losses = rng.random(300) < 0.3
    noise = sparse.random_array((300, 5000), density=2e-4, rng=0)
    X = sparse.hstack([sparse.csr_array(losses[:, None]), noise])
    uncertainty = UncertaintyRanker("linear", alpha=0.1).fit(X, losses).predict(X)
    assert uncertainty[losses].min() > uncertainty[~losses].max()


def test_a_model_of_the_users_own():
    class Rule:
        def predict(self, X):
            return np.where(X[:, 0] > 0, "yes", "no")

    X, y = noisy_region(700)
    assert_learns(FrozenEstimator(Rule()), X, np.array(["no", "yes"])[y], extra_columns=[1])


def test_a_prediction_that_is_no_class():
    class Stray(ClassifierMixin, BaseEstimator):
        def predict(self, X):
            return np.full(len(X), 9)

    with pytest.raises(ValueError, match="predicted a label that is not in"):
        SelectiveClassifier(FrozenEstimator(Stray())).fit(*noisy_region(20))


def test_a_precomputed_kernel_must_be_frozen():
    with pytest.raises(ValueError, match="precomputed kernel"):
        SelectiveClassifier(SVC(kernel="precomputed")).fit(np.eye(10), [0, 1] * 5)


@pytest.mark.filterwarnings("ignore:The uncertainty score leaves out column 0")
def test_one_list_of_tokens_is_not_taken_for_a_table():
    texts, y = documents(300)
    tokens = [text.split()[: 2 + k % 3] for k, text in enumerate(texts)]
    pipeline = make_pipeline(CountVectorizer(analyzer=list), LogisticRegression())
    model = SelectiveClassifier(pipeline, cv=2, random_state=0).fit(tokens, y)
    assert model.score_model_ == "auto"
    np.testing.assert_allclose(model.uncertainty(tokens[:1]), model.uncertainty(tokens)[:1])


def test_the_score_of_a_messy_row_does_not_depend_on_its_batch():
    frame, y = messy_frame(200)
    frame["code"] = pd.Categorical([1, 2, None, 3] * 50)
    ranker = UncertaintyRanker("linear", alpha=0.01).fit(frame, y)
    alone = [ranker.predict(frame.iloc[[row]])[0] for row in range(12)]
    np.testing.assert_allclose(alone, ranker.predict(frame)[:12], atol=1e-12)


@pytest.mark.parametrize(
    ("recode", "words"),
    [
        (lambda y: y + 1, "counted from another start"),
        (lambda y: np.where(np.arange(200) == 7, -100, y), "-100, a missing label, at row 7"),
        (lambda y: 10 * y + 10, "matches no class"),
        (
            lambda y: pa.array([None, *map(str, y[1:])]).dictionary_encode(),
            "missing label at row 0",
        ),
    ],
)
def test_labels_that_a_frozen_model_would_misread_are_refused(recode, words):
    X, y = noisy_region(200)
    model = SelectiveClassifier(frozen_logistic(), score_model="baseline").fit(X, y)
    for call in (model.fit, model.calibrate):
        with pytest.raises(ValueError, match=words):
            call(X, recode(y))


@pytest.mark.parametrize("kind", [np.float32, str, bool])
def test_labels_in_another_type_than_the_models_are_the_same_labels(kind):
    X, y = noisy_region(200)
    model = SelectiveClassifier(frozen_logistic(), score_model="baseline", loss=np.not_equal)
    assert model.fit(X, y.astype(kind)).classes_.tolist() == [0, 1]
    np.testing.assert_array_equal(model.losses(X, y.astype(kind)), model.predict(X) != y)


def test_a_model_for_some_of_the_classes_errs_on_the_others():
    y = np.arange(770) % 77
    X = (
        np.where(y[:, None] < 35, np.eye(35)[y % 35], 0)
        + np.random.default_rng(0).random((770, 35)) / 9
    )
    X /= X.sum(axis=1, keepdims=True)
    model = SelectiveClassifier(FrozenEstimator(Echo(35)), score_model="baseline", risk=0.05)
    accepted = model.fit(X, y).accept(X)
    assert accepted[y < 35].all()
    assert accepted[y >= 35].mean() < 0.05


@pytest.mark.parametrize(
    "labels", [[0, 1, -100], [-1, 1, -100], [10, 20, -999], ["a", "b", ""], ["a", "b", "nan"]]
)
def test_the_mark_for_no_label_becomes_no_class(labels):
    X, y = noisy_region(50)
    with pytest.raises(ValueError, match=f"{labels[2]!r}, which marks a missing label"):
        SelectiveClassifier(LogisticRegression()).fit(X, np.array(labels)[np.append(2, y[1:])])
