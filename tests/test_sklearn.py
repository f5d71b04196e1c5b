"""scikit-learn's checks, and its searches and pipelines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from conftest import STATIC
from sktensor_neural import CPDecomposer, NeATDecomposer, NonfatTrajectory, TemporalDecomposer
from sktensor_neural.model_selection import to_table

WAIVED = {
    "check_positive_only_tag_during_fit": "it passes fractions as ids; negative ids have a test",
    "check_sample_weight_equivalence_on_dense_data": "a weight is not a repeat: batches differ",
    "check_sample_weight_equivalence_on_sparse_data": "a sparse matrix is a tensor, not a table",
    "check_estimator_sparse_array": "a sparse matrix is a tensor, not a table",
    "check_estimator_sparse_matrix": "a sparse matrix is a tensor, not a table",
}


@estimator_checks.parametrize_with_checks(
    [
        estimator(rank=2, loss=loss, max_iter=20)
        for estimator in (NeATDecomposer, CPDecomposer)
        for loss in ("auto", "bernoulli", "gaussian", "poisson")
    ]
    + [
        STATIC[name](rank=2, loss=loss, max_iter=8, batch_size=64)
        for name in ("tucker", "ncf", "costco", "ntm")
        for loss in ("bernoulli", "gaussian")
    ]
    + [
        estimator(rank=2, loss=loss, max_iter=6)
        for estimator in (NonfatTrajectory, TemporalDecomposer)
        for loss in ("auto", "bernoulli", "gaussian", "poisson")
    ],
    expected_failed_checks=lambda estimator: WAIVED,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_feature_name_checks(quick, check):
    check("Decomposer", quick())


def test_negative_ids_are_ids(quick, values):
    cells, y = values[0].coords.T, values[0].data
    model, shifted = (quick().fit(X, y).predict(X) for X in (cells, cells - 10))
    assert_array_equal(model, shifted)


def test_the_three_outputs_of_a_classifier_agree(make, links):
    table, y = to_table(links[0], n_negatives=1)
    model = make(loss="bernoulli").fit(table, np.array(["no", "yes"])[y])
    margins, chances = model.decision_function(table), model.predict_proba(table)
    assert_allclose(chances, np.column_stack([expit(-margins), expit(margins)]))
    assert_array_equal(model.predict(table), np.where(margins > 0, "yes", "no"))


def test_type_follows_the_resolved_loss(quick, values, links):
    model = quick()
    assert hasattr(model, "predict_proba")
    assert not is_classifier(model)
    assert not is_regressor(model)
    assert is_classifier(model.fit(links[0]))
    assert is_regressor(model.fit(values[0]))
    for name in ("predict_proba", "decision_function", "classes_"):
        assert not hasattr(model, name)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_search_over_slices(make, bibliography, n_jobs):
    search = GridSearchCV(make(), {"rank": [8, 16]}, cv=3, n_jobs=n_jobs, error_score="raise")
    assert search.fit(bibliography.data).best_score_ > 0.75


def test_search_over_a_pipeline_classifies_folded_in_authors(make, bibliography):
    pipeline = make_pipeline(make(), StandardScaler(), LogisticRegression())
    grid = {f"{pipeline.steps[0][0]}__rank": [8, 16]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise")
    assert search.fit(bibliography.data, bibliography.target).best_score_ > 0.7  # chance: 1/3


def test_search_over_links(links):
    search = GridSearchCV(NeATDecomposer(random_state=0), {"dropout": [0.1, 0.5]}, cv=3)
    search.fit(*to_table(links[0]))
    assert search.cv_results_["mean_test_score"].min() > 0.85
    assert search.score(links[1]) > 0.85


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "accuracy"])
def test_string_scorers_on_links_with_non_links(make, links, scoring):
    table, y = to_table(links[0], n_negatives=1)
    assert cross_val_score(make(), table, y, scoring=scoring, error_score="raise").mean() > 0.55


def test_search_over_a_frame_of_ratings():
    rng = np.random.default_rng(0)
    user, movie = rng.integers(40, size=(2, 1500))
    stars = 3 + (rng.normal(size=(40, 2))[user] * rng.normal(size=(40, 2))[movie]).sum(axis=1)
    ratings = pd.DataFrame({"user": [f"u{i}" for i in user], "movie": movie, "stars": stars})
    folds = KFold(shuffle=True, random_state=0)
    search = GridSearchCV(CPDecomposer(random_state=0), {"rank": [4, 8]}, scoring="r2", cv=folds)
    assert search.fit(ratings[["user", "movie"]], ratings["stars"]).best_score_ > 0.95


def test_pandas_output(quick, links):
    model = quick().set_output(transform="pandas")
    prefix = type(model).__name__.lower()
    assert list(model.fit_transform(links[0])) == [f"{prefix}{r}" for r in range(3)]
    table = pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}, index=[7, 3])
    out = model.fit_transform(table, [0.5, 2.0])
    assert list(out) == ["a_0", "a_1", "a_2", "b_0", "b_1", "b_2"]
    assert_array_equal(out.index, [7, 3])
    assert_array_equal(out.iloc[:, 3:], model.embeddings("b"))
