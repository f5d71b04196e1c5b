"""Tucker, NCF, CoSTCo and NTM against literal forms of their formulas, and shared modes."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from test_kernels import engine_of, problem

from conftest import every_static, only
from sktensor_neural import CPDecomposer, NTMDecomposer, TuckerDecomposer
from sktensor_neural.model_selection import to_table
from sktensor_neural.models.costco import CoSTCo
from sktensor_neural.models.interaction import bind
from sktensor_neural.models.ncf import NCF
from sktensor_neural.models.noise import drop
from sktensor_neural.models.ntm import NTM
from sktensor_neural.models.tucker import Tucker
from sktensor_neural.training import engines
from sktensor_neural.training.batches import Batch


def relu(x):
    return np.maximum(x, 0)


def tucker(rows, core):
    sizes = core.shape
    return sum(
        core[r] * np.prod([u[i] for u, i in zip(rows, r, strict=True)]) for r in np.ndindex(sizes)
    )


def ncf(rows, rank, *weights):
    *layers, output = weights
    x = np.concatenate([u[rank:] for u in rows])
    for matrix, bias in zip(layers[::2], layers[1::2], strict=True):
        x = relu(matrix.T @ x + bias)
    return output @ np.concatenate([np.prod([u[:rank] for u in rows], axis=0), x])


def costco(rows, w1, b1, w2, b2, w3, b3, output):
    per_component = np.array([relu(w1 @ z + b1[:, 0]) for z in rows.T])
    filters = w2.reshape(len(w2), len(w1), len(per_component))
    hidden = relu(np.einsum("ocr,rc->o", filters, per_component) + b2[:, 0])
    return output @ relu(w3 @ hidden + b3[:, 0])


def ntm(rows, *weights):
    *layers, output = weights
    tensor = reduce(np.multiply.outer, rows)
    for bias, matrices in zip(layers[::2], layers[1::2], strict=True):
        for mode, matrix in enumerate(matrices):
            tensor = np.moveaxis(np.tensordot(matrix, tensor, (1, mode)), 0, mode)
        tensor = relu(tensor + bias.reshape(tensor.shape))
    return output @ np.concatenate([rows.prod(axis=0), tensor.ravel()])


def randomized(module, n=6):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.7, 1 + module.count_weights())
    bind(module.double(), torch.from_numpy(weights))
    parts = [parameter.detach().numpy() for parameter in module.parameters()]
    return rng.normal(size=(n, module.order, module.rank)), weights[1:], parts


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("name", ["tucker", "ncf", "costco", "ntm"])
def test_the_module_is_its_formula(name, order):
    module, formula = {
        "tucker": (
            Tucker(order, [3, 2, 4, 1, 2][:order], False, [0, 0, 0]),
            lambda entry: tucker(entry, module.core_of(weights)),
        ),
        "ncf": (NCF(order, 3, [6, 4, 5], 0), lambda entry: ncf(entry, 3, *parts)),
        "costco": (CoSTCo(order, 3, 5), lambda entry: costco(entry, *parts)),
        "ntm": (NTM(order, 4, [3, 2]), lambda entry: ntm(entry, *parts)),
    }[name]
    rows, weights, parts = randomized(module)
    want = list(map(formula, rows))
    assert np.ptp(want) > 0
    assert_allclose(module(torch.from_numpy(rows)).detach(), want, atol=1e-10)
    weights *= module.output_scales(3)
    assert_allclose(module(torch.from_numpy(rows)).detach(), 3 * np.array(want), atol=1e-10)


def test_tucker_with_batch_norm_and_dropout_is_tucker_r():
    module = Tucker(3, [4, 2, 3], True, [0.2, 0.3, 0.1])
    rows, weights, _ = randomized(module, 50)
    rows, keys = torch.from_numpy(rows), torch.arange(50, dtype=torch.int32) * 7919**2 | 1
    norms = [torch.nn.BatchNorm1d(size, dtype=torch.float64) for size in (4, 3)]
    for norm, (running, affine) in zip(norms, module.norms, strict=True):
        running.data[0], running.data[1] = 0, 1
        norm.weight.data, norm.bias.data = affine.detach().clone()

    def literal(training):
        def thin(x, number):
            own = module.drops[number]
            return (
                drop(x.flatten(1), keys[:, None] * own.salts, own.rate).view(x.shape)
                if training
                else x
            )

        matrices = torch.einsum(
            "ijk,nj->nik", torch.from_numpy(module.core_of(weights)), rows[:, 1, :2]
        )
        x = torch.einsum(
            "ni,nik->nk", thin(norms[0].train(training)(rows[:, 0]), 0), thin(matrices, 1)
        )
        return (thin(norms[1].train(training)(x), 2) * rows[:, 2, :3]).sum(1).detach()

    assert_allclose(module(rows, keys).detach(), literal(True), atol=1e-8)
    # torch keeps the unbiased variance, so the running values differ by 1 / 50 of a tenth.
    assert_allclose(module(rows).detach(), literal(False), rtol=0.03, atol=0.01)


@pytest.mark.parametrize("module", [NCF(3, 5, [4, 3], 0.2), Tucker(3, [2, 5, 3], False, [0.1] * 3)])
def test_chunks_of_a_batch_add_up_to_the_torch_engines_step(module, monkeypatch):
    monkeypatch.setattr(engines, "_ACTIVATION", 1000)
    table, weights, batch = problem(module, 400)
    states = []
    for kind in (engines.CpuEngine, engines.TorchEngine):
        engine = engine_of(kind, module, "poisson", table, weights, True)
        loss = engine.run([Batch(*map(engine.upload, batch))], 200, np.array([0.01, 0.02]))
        state = engine.state.map(engine.download)
        states.append((loss, state.table, state.dense_moments[0]))
    for got, want in zip(*states, strict=True):
        assert_allclose(got, want, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("rank", [3, (4, 2, 3)])
def test_the_core_rebuilds_the_score(values, rank):
    model = TuckerDecomposer(rank=rank, max_iter=20, random_state=0).fit(values[0])
    assert (
        model.core_.shape == tuple(f.shape[1] for f in model.factors_) == tuple(np.resize(rank, 3))
    )
    cells = values[1].coords
    dense = np.einsum("abc,ia,jb,kc->ijk", model.core_, *model.factors_)
    biases = sum(bias[index] for bias, index in zip(model.biases_, cells, strict=True))
    assert_allclose(
        model.intercept_ + biases + dense[tuple(cells)], model.predict(values[1]), atol=1e-9
    )
    table = to_table(values[0])
    model.fit(*table)
    assert model.transform(table[0]).shape[1] == len(model.get_feature_names_out()) == 9


def test_tucker_r_learns_and_ranks_by_its_own_scores(values):
    model = TuckerDecomposer(rank=4, batch_norm=True, dropout=0.02, max_iter=40, random_state=0)
    assert model.fit(values[0]).score(values[1]) > 0.8
    scores = model.predict([[i, 3, 2] for i in range(20)])
    assert_array_equal(model.top_k([[3, 2]], 0, k=5)["id"], np.argsort(-scores)[:5])


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (TuckerDecomposer(rank=1000), "1,000,000,000,000 weights"),
        (NTMDecomposer(hidden_layer_sizes=1000), "1,000,000,000,000 weights"),
    ],
)
def test_a_core_that_cannot_fit_is_refused_with_its_size(model, size):
    with pytest.raises(MemoryError, match=f"{size}, needs 80,000.0 GB"):
        model.fit(np.arange(16.0).reshape(2, 2, 2, 2))


def test_ranks_must_fit_the_modes():
    X = np.random.default_rng(0).normal(size=(3, 3, 3))
    with pytest.raises(ValueError, match="one for each of the 3 modes"):
        TuckerDecomposer(rank=(2, 2)).fit(X)
    with pytest.raises(ValueError, match="the same for the modes that shared_modes joins"):
        TuckerDecomposer(rank=(2, 3, 2), shared_modes=(0, 1)).fit(X)


@pytest.fixture(scope="module")
def mail():
    """People write within their group. The last ten never receive anything."""
    rng = np.random.default_rng(0)
    sender = rng.integers(70, size=2500)
    receiver = sender % 3 + 3 * rng.integers(20, size=2500)
    frame = pd.DataFrame({"from": sender, "day": rng.integers(5, size=2500), "to": receiver})
    return frame.drop_duplicates().astype({"from": str, "to": str})


def group_gap(model, person, role):
    """Return by how much a person's own group outscores the others."""
    others = np.arange(60)
    cells = pd.DataFrame({"from": others.astype(str), "day": 0, "to": others.astype(str)})
    scores = model.decision_function(cells.assign(**{role: person}))
    own = others % 3 == int(person) % 3
    return scores[own].mean() - scores[~own].mean()


@every_static
def test_shared_modes_have_one_row_per_entity(make, mail):
    model = make(rank=6, shared_modes=("from", "to"), max_iter=25, early_stopping=False)
    model.fit(mail[mail["from"] != "69"])
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        for attribute in (fitted.ids_, fitted.factors_, fitted.biases_):
            assert len(attribute[0]) == 69
            assert_array_equal(attribute[0], attribute[2])
    assert group_gap(model, "4", "to") > 1

    # A newcomer who is only ever written to is known as a sender too, whichever mode is named.
    news = mail[mail["to"] == "4"].query("`from` != '69'").assign(to="100")
    grown = model.fold_in(news, mode="from")
    assert grown.ids_[0][-1] == grown.ids_[2][-1] == "100"
    assert group_gap(grown, "100", "to") > 1
    assert_array_equal(grown.factors_[2][:69], model.factors_[2])
    model.partial_fit(pd.concat([news, mail[mail["from"] == "69"]]))
    assert len(model.ids_[0]) == len(model.ids_[2]) == 71
    assert group_gap(model, "69", "from") > 1


def test_what_a_sender_teaches_holds_for_the_receiver():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(40, 2))
    cells = np.argwhere(rng.random((40, 40)) < 0.7)
    y = (traits[cells[:, 0]] * traits[cells[:, 1]]) @ [1, -1] + traits[cells, 0].sum(axis=1)
    asked = cells[:, 1] >= 30
    model = CPDecomposer(rank=4, shared_modes=[(0, 1)], random_state=0).fit(
        cells[~asked], y[~asked]
    )
    assert model.score(cells[asked], y[asked]) > 0.9
    rebuilt = (model.factors_[0] * model.weights_) @ model.factors_[1].T + model.intercept_
    assert_allclose((rebuilt + np.add.outer(*model.biases_))[tuple(cells.T)], model.predict(cells))


@only("cp")
def test_shared_modes_must_be_alike(quick, mail, values):
    with pytest.raises(ValueError, match=r"sizes differ: \[18, 20\]"):
        quick(shared_modes=(0, 1)).fit(values[0])
    with pytest.raises(ValueError, match="'from' and Column 'day', whose ids differ"):
        quick(shared_modes=("from", "day")).fit(mail)
    declared = mail.astype({"to": pd.CategoricalDtype(["z", *map(str, range(60))])})
    ids = quick(shared_modes=(0, 2)).fit(declared).ids_[0]
    assert ids[:3].tolist() == ["z", "0", "1"]
    assert len(set(ids)) == len(ids) == 71
