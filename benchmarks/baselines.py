"""What the benchmarks compare against, and how they report."""

import os
import platform
import time

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import sktensor_neural
from sktensor_neural import datasets

SEEDS = (0, 1, 2)
MODELS = {
    name: getattr(sktensor_neural, f"{name}Decomposer")
    for name in ("CP", "Tucker", "NCF", "CoSTCo", "NTM", "NeAT")
}

# Loader, the modes that the published non-links redraw, the pair to look up, and the paper's
# accuracy at rank 32.
PUBLISHED = {
    "MovieLens": (datasets.fetch_movielens, (0, 1), (0, 2), 0.988),
    "DBLP": (datasets.fetch_dblp_terms, (1, 2), (0, 1), 0.969),
}


def print_machine():
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}")


def report(label, values, digits=4):
    """Print the mean of some runs, and their range."""
    values = np.atleast_1d(values)
    spread = f"  ({values.min():.{digits}f} to {values.max():.{digits}f})" * (len(values) > 1)
    print(f"  {label:58}{values.mean():.{digits}f}{spread}", flush=True)


def timed(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def labelled(links, non_links):
    """Return the cells of two tensors, and whether each is a link."""
    cells = np.concatenate([links.coords.T, non_links.coords.T])
    return cells, np.arange(len(cells)) < links.nnz


def pair_lookup(train, cells, pair):
    """Predict a link exactly when one pair of its indices occurs among the training links."""
    shape = [train.shape[mode] for mode in pair]
    keys = (np.ravel_multi_index(coords[list(pair)], shape) for coords in (cells.T, train.coords))
    return np.isin(*keys)


def additive(loss, X, y):
    """Fit a linear model to one-hot ids, with its penalty chosen by cross-validation."""
    penalties = np.array([0.3, 1, 3, 10, 30, 100])
    model, grid, scoring = {
        "gaussian": (Ridge(), {"alpha": penalties}, "neg_mean_squared_error"),
        "bernoulli": (LogisticRegression(max_iter=500), {"alpha": penalties}, "neg_log_loss"),
        "poisson": (
            PoissonRegressor(max_iter=2000),
            {"alpha": penalties / len(y)},
            "neg_mean_poisson_deviance",
        ),
    }[loss]
    folds = ShuffleSplit(1 if len(y) > 20_000 else 5, test_size=0.2, random_state=0)
    search = GridSearchCV(model, grid, scoring=scoring, cv=folds)
    return make_pipeline(OneHotEncoder(handle_unknown="ignore"), search).fit(X, y)


def ease(seen, penalty):
    """Return EASE's scores (Steck, 2019), by way of the users' Gram matrix, the smaller one."""
    seen = seen.toarray()
    solved = np.linalg.solve(seen @ seen.T + penalty * np.eye(len(seen)), seen)
    return seen - penalty * solved / (1 - (seen * solved).sum(axis=0))


class EagerNeAT(nn.Module):
    """NeAT as one would write it in torch: stacked networks, one batched product per layer."""

    def __init__(self, shape, rank=32, width=32, p=0.0, q=0.0, normalize=False):
        super().__init__()
        self.p, self.q, self.normalize = p, q, normalize
        self.factors = nn.ParameterList(torch.rand(size, rank) for size in shape)

        def uniform(fan_in, *size):
            return nn.Parameter((2 * torch.rand(rank, *size) - 1) / fan_in**0.5)

        order = len(shape)
        self.w1, self.b1 = uniform(order, order, width), uniform(order, 1, width)
        self.w2, self.b2 = uniform(width, width, 1), uniform(width, 1, 1)

    def forward(self, cells):
        rows = [nn.functional.embedding(cells[:, k], u).T for k, u in enumerate(self.factors)]
        z = torch.stack(rows, dim=2)
        if self.normalize:
            z = nn.functional.normalize(z, dim=2)
        hidden = nn.functional.dropout(
            torch.baddbmm(self.b1, z, self.w1).relu_(), self.q, self.training
        )
        components = torch.baddbmm(self.b2, hidden, self.w2).squeeze(2)
        return nn.functional.dropout(components, self.p, self.training).sum(0)


class EagerTrainer:
    """Trains `EagerNeAT` on the published non-links, with fused dense Adam."""

    def __init__(self, data, seed, compiled=False, weight_decay=0.0, **options):
        torch.manual_seed(seed)
        cells, labels = labelled(data.train, data.train_negatives)
        self.cells, self.labels = torch.from_numpy(cells), torch.from_numpy(labels).float()
        self.model = EagerNeAT(data.train.shape, **options)
        self.loss = torch.compile(self._loss, dynamic=False) if compiled else self._loss
        self.adam = torch.optim.Adam(
            self.model.parameters(), 1e-3, weight_decay=weight_decay, fused=True
        )

    def _loss(self, cells, labels):
        return nn.functional.binary_cross_entropy_with_logits(self.model(cells), labels)

    def epoch(self):
        self.model.train()
        order = torch.randperm(len(self.cells))
        for batch in zip(
            self.cells[order].split(1024), self.labels[order].split(1024), strict=True
        ):
            self.adam.zero_grad()
            self.loss(*batch).backward()
            self.adam.step()

    @torch.no_grad()
    def predict(self, cells):
        self.model.eval()
        return torch.cat(
            [self.model(part) > 0 for part in torch.from_numpy(cells).split(1024)]
        ).numpy()
