"""``contributions`` and `inspection`."""

import copy
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sktensor_neural import CPDecomposer, NeATDecomposer, inspection
from sktensor_neural.datasets import make_low_rank_tensor
from sktensor_neural.model_selection import to_table

AWKWARD = ["$5 & up_$", "_hidden", r"\frac{$"]


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module", params=[NeATDecomposer, CPDecomposer], ids=["neat", "cp"])
def authors(request, bibliography):
    return request.param(rank=6, random_state=0).fit(bibliography.data)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "options", [None, {}, {"normalize": True}, {"hidden_layer_sizes": (4, 4)}], ids=str
)
def test_contributions_add_up_to_the_raw_score(values, loss, options):
    table, y = to_table(values[0])
    table = table.set_axis(["a", "b", "c"], axis=1).set_axis(np.arange(len(y))[::-1])
    model = CPDecomposer() if options is None else NeATDecomposer(**options)
    model.set_params(rank=17, loss=loss, max_iter=3, random_state=0).fit(table, 100 * np.abs(y))
    terms, predicted = model.contributions(table[1:]), model.predict(table[1:])
    assert list(terms)[16:] == ["component_16", "bias_a", "bias_b", "bias_c", "intercept"]
    assert_array_equal(terms.index, table.index[1:])
    raw = np.log(predicted) if loss == "poisson" else predicted
    assert_allclose(terms.sum(axis=1), raw, atol=1e-10)
    assert_array_equal(terms["bias_b"], model.biases_[1][table["b"][1:]])


def test_cp_contributions_follow_the_factors(values):
    model, test = CPDecomposer(rank=4, solver="adam", random_state=0).fit(values[0]), values[1]
    products = np.prod(
        [factor[i] for factor, i in zip(model.factors_, test.coords, strict=True)], 0
    )
    terms = model.contributions(test).iloc[:, :4]
    assert_allclose(terms, products * model.weights_, atol=1e-12)
    importance = inspection.component_importance(model, test)
    assert_allclose(importance["importance"].sort_index(), terms.std(ddof=0), atol=1e-12)
    assert importance["share"].is_monotonic_decreasing
    assert inspection.component_importance(model)["share"].iloc[:2].sum() > 0.8


def test_top_entities_are_a_planted_block(make):
    rng = np.random.default_rng(0)
    X = rng.integers(40, size=(3000, 2))
    for sign in (1, -1):
        y = 3.0 * ((X[:, 0] < 8) & (X[:, 1] >= 30)) + rng.normal(0, 0.1, len(X))
        model = make(rank=1, fit_bias=False).fit(X, sign * y)
        tops = [set(inspection.top_entities(model, mode, n=8)["id"]) for mode in (0, 1)]
        assert [len(tops[0] & set(range(8))), len(tops[1] & set(range(30, 40)))] == [
            4 + 4 * sign
        ] * 2


def test_top_entities_ignore_the_signs_of_factors(bibliography):
    model = NeATDecomposer(rank=4, max_iter=20, random_state=0).fit(bibliography.data)
    flipped = copy.deepcopy(model)
    inner = flipped._fitted.model
    inner.table[[0, *flipped._fitted.encoder.pools[0]], :4] *= -1
    inner.weights[1 : 1 + 4 * 4 * 32].reshape(4, 4, 32)[:, 0] *= -1
    want, got = (inspection.top_entities(m) for m in (model, flipped))
    assert_array_equal(got["id"], want["id"])
    assert_array_equal(got["factor"], -want["factor"])


def test_components_show_the_areas(authors, bibliography):
    display = inspection.LabelShareDisplay.from_estimator(authors, bibliography.target, n=15)
    assert_allclose(display.shares.sum(axis=1), 1)
    assert (display.shares.max() >= 0.8).sum() >= 2
    top = inspection.top_entities(authors, n=15, names=bibliography.names[0])
    assert top["name"].tolist() == [f"author {i}" for i in top["id"]]
    assert_allclose(display.shares[0], (bibliography.target[top["id"]] == 0).reshape(6, 15).mean(1))


def test_idf_discounts_ids_of_many_lists(authors):
    everyone = inspection.top_entities(authors, 2, n=99).set_index(["component", "id"])["score"]
    lists = inspection.top_entities(authors, 2, n=4)["id"].value_counts()
    weights = np.log(7 / (1 + lists.reindex(everyone.index.get_level_values("id"), fill_value=0)))
    want = (everyone.clip(lower=0) * weights.to_numpy()).groupby("component").nlargest(4)
    assert_allclose(inspection.top_entities(authors, 2, n=4, weighting="idf")["score"], want)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_nearest_neighbors(bibliography, metric):
    model = NeATDecomposer(rank=8, random_state=0).fit(bibliography.frame)
    points, ids = model.factors_[0], model.ids_[0]
    distances = pairwise_distances(points - points.mean(axis=0), metric=metric)
    np.fill_diagonal(distances, np.inf)
    found = inspection.nearest_neighbors(model, "author", k=3, metric=metric)
    assert_allclose(found["distance"], np.sort(distances)[:, :3].ravel(), atol=1e-5)
    areas = dict(zip(bibliography.names[0], bibliography.target, strict=True))
    found = inspection.nearest_neighbors(model, 0, ids[::-1], 3, metric=metric, names=areas)
    assert (found["name"] == found["neighbor_name"]).mean() > 0.7
    assert len(inspection.nearest_neighbors(model, "venue", "venue 3", k=99)) == 11
    with pytest.raises(ValueError, match="'nobody' has no training entry"):
        inspection.nearest_neighbors(model, ids=["nobody"])


def test_factor_match():
    truth = make_low_rank_tensor((20, 18, 16), 3000, 2, random_state=0)
    table, y = truth.data.coords.T, truth.data.data
    first = CPDecomposer(rank=2, random_state=0).fit(truth.data)
    second = CPDecomposer(rank=2, random_state=1).fit(table[table[:, 0] > 3], y[table[:, 0] > 3])
    assert inspection.factor_match(first, truth.factors).score > 0.99
    assert inspection.factor_match(first, second).score > 0.99
    assert inspection.factor_match(first, [factor[::-1] for factor in truth.factors]).score < 0.2
    moved = [1 - 3 * factor[:, ::-1] for factor in first.factors_]
    pairs = inspection.factor_match(first, moved, center=True).pairs
    assert_allclose(pairs.sort_values("first"), [[0, 1, 1], [1, 0, 1]])


def shown(display):
    """Draw a display, and return its texts as a reader sees them."""
    display.figure_.canvas.draw()
    texts = display.figure_.findobj(plt.Text)
    parsed = [text._preprocess_math(text.get_text()) for text in texts]
    assert not any(is_math for _, is_math in parsed)
    return {text for text, _ in parsed}


def test_labels_stay_text(authors, bibliography):
    labels = pd.Series(np.array(AWKWARD)[bibliography.target]).sample(frac=0.9, random_state=0)
    for kind in (inspection.LabelShareDisplay, inspection.FactorHeatmapDisplay):
        assert {*AWKWARD, "(no label)"} <= shown(kind.from_estimator(authors, labels))


def test_the_heatmap_is_sorted_by_label(authors, bibliography):
    ax = plt.subplots()[1]
    labels = pd.Categorical.from_codes(bibliography.target, ["z", "y", "x"])
    display = inspection.FactorHeatmapDisplay.from_estimator(authors, labels, ax=ax)
    factor = authors.factors_[0]
    want = ((factor - factor.mean(0)) / factor.std(0))[
        np.argsort(bibliography.target, kind="stable")
    ]
    assert_allclose(display.image_.get_array(), want)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["z", "y", "x"]


def test_the_interaction_surface(values):
    table = pd.DataFrame(values[0].coords[:2].T, columns=AWKWARD[:2])
    model = CPDecomposer(rank=3, early_stopping=False, max_iter=5, random_state=0)
    display = inspection.InteractionDisplay.from_estimator(
        model.fit(table, values[0].data), 1, modes=(1, AWKWARD[0]), grid_resolution=7
    )
    assert display.x[[0, -1]] == pytest.approx(np.sort(model.factors_[1][:, 1])[[0, -1]])
    assert_allclose(display.surface, model.weights_[1] * np.outer(display.y, display.x), atol=1e-6)
    assert f"Factor value: {AWKWARD[0]}" in shown(display)


def test_learning_curves(authors, quick, values):
    display = inspection.LearningCurveDisplay.from_estimator(authors)
    assert_array_equal(display.lines_[0].get_ydata(), authors.loss_curve_)
    assert_array_equal(display.lines_[1].get_ydata(), authors.validation_scores_)
    plain = quick(early_stopping=False).fit(values[0])
    assert inspection.LearningCurveDisplay.from_estimator(plain).validation_ax_ is None


def test_the_search_heatmap(values):
    grid = {"rank": [10, 2], "alpha": ["auto", 1e-3], "max_iter": [1, 3]}
    search = GridSearchCV(CPDecomposer(random_state=0), grid, cv=2).fit(*to_table(values[0]))
    display = inspection.SearchHeatmapDisplay.from_search(search, "rank", "alpha")
    assert (list(display.scores), list(display.scores.index)) == (["2", "10"], ["0.001", "auto"])
    best = display.scores.loc[str(search.best_params_["alpha"]), str(search.best_params_["rank"])]
    assert best == search.best_score_
    assert f"{best:#.3g}" in shown(display)
    with pytest.raises(ValueError, match="must be two of"):
        inspection.SearchHeatmapDisplay.from_search(search, "rank", "width")


def test_bad_input_is_named(authors):
    with pytest.raises(TypeError, match="Pipeline"):
        inspection.top_entities(make_pipeline(authors))
    with pytest.raises(ValueError, match="each of the 240 ids"):
        inspection.top_entities(authors, names=["a"])
    with pytest.raises(ValueError, match="weighting"):
        inspection.top_entities(authors, weighting="tf")
    with pytest.raises(ValueError, match="from 0 to 5"):
        inspection.InteractionDisplay.from_estimator(authors, 6)
    noise = make_low_rank_tensor((20, 20, 20), 450, signal=0, bias=1, noise=1, random_state=1).data
    with pytest.raises(ValueError, match="kept only the biases"):
        inspection.top_entities(CPDecomposer(random_state=0).fit(noise))


def test_matplotlib_is_needed_only_to_draw():
    code = """import sys; sys.modules["matplotlib"] = None
from sktensor_neural.inspection import LearningCurveDisplay
LearningCurveDisplay([1.0], None).plot()"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'sktensor-neural[plot]'" in result.stderr
