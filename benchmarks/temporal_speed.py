"""NONFAT's speed, beside the published recipe in eager torch. Run it on an idle machine."""

import numpy as np
import torch
from baselines import SEEDS, print_machine, report, timed
from temporal import rmse
from torch import nn

from sktensor_neural import NonfatTrajectory, datasets

EPOCHS, TIMED_EPOCHS, PUBLISHED_ERROR = 10_000, 20, 0.315


def kernel(a, b, log_length):
    squares = a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T
    return torch.exp(-squares / (2 * log_length.exp()))


def root_of_gram(points, log_length):
    gram = kernel(points, points, log_length)
    return torch.linalg.cholesky(gram + 1e-5 * torch.eye(len(points)))


def solve(root, right):
    return torch.linalg.solve_triangular(root, right, upper=False)


def log_det(root):
    return root.diagonal(dim1=-2, dim2=-1).square().log().sum(-1)


class EagerNonfat(nn.Module):
    """The paper's model, with each Gram matrix factored once a step and components batched."""

    def __init__(self, sizes, rank=3, n_nodes=10, n_points=100):
        super().__init__()
        self.nodes, self.weights = map(torch.tensor, np.polynomial.laguerre.laggauss(n_nodes))
        each = lambda make: nn.ParameterList(map(make, sizes))  # noqa: E731
        self.e, self.z = (each(lambda size: torch.rand(size, rank)) for _ in range(2))
        self.a = each(lambda size: torch.zeros(rank, size, n_nodes))
        self.s = each(lambda size: torch.eye(size).repeat(rank, 1, 1))
        self.t = each(lambda size: torch.eye(n_nodes).repeat(rank, 1, 1))
        self.points = nn.Parameter(torch.randn(n_points, len(sizes) * rank))
        self.m, self.p = nn.Parameter(torch.zeros(n_points, 1)), nn.Parameter(torch.eye(n_points))
        self.logs = nn.Parameter(torch.zeros(4))  # three lengths, and the noise

    def loss(self, ids, times, y, scale):
        nodes = (self.nodes - self.nodes.mean()) / self.nodes.std()
        lw = root_of_gram(nodes[:, None], self.logs[0])
        beta, kl, x = 2 * self.weights * torch.cos(times[:, None] * self.nodes), 0, []
        for k, (e, z, mean) in enumerate(zip(self.e, self.z, self.a, strict=True)):
            s, t, lz = self.s[k].tril(), self.t[k].tril(), root_of_gram(z, self.logs[1])
            kz = kernel(z, e, self.logs[1])
            a = torch.cholesky_solve(kz, lz)
            left, spread = (1 - (a * kz).sum(0))[ids[:, k]], (s.mT @ a).square().sum(1)
            variance = left * (beta @ lw).square().sum(1)
            variance = variance + spread[:, ids[:, k]] * (beta @ t).square().sum(2)
            u = ((a.T @ mean)[:, ids[:, k]] * beta).sum(2)
            x.append(u + variance.clamp(1e-12).sqrt() * torch.randn_like(u))
            traces = solve(lz, s).square().sum((1, 2)) * solve(lw, t).square().sum((1, 2))
            dets = len(lw) * (log_det(lz) - log_det(s)) + len(z) * (log_det(lw) - log_det(t))
            kl = kl + (traces + dets).sum() + solve(lw, solve(lz, mean).mT).square().sum()
        lg, p = root_of_gram(self.points, self.logs[2]), self.p.tril()
        kx = kernel(self.points, torch.cat(x).T, self.logs[2])
        b = torch.cholesky_solve(kx, lg)
        variance = 1 - (b * kx).sum(0) + (p.T @ b).square().sum(0)
        kl = kl + solve(lg, torch.cat([p, self.m], 1)).square().sum() + log_det(lg) - log_det(p)
        misfit = ((y - (self.m.T @ b)[0]).square() + variance) / self.logs[3].exp() + self.logs[3]
        return (scale * misfit.sum() + kl) / 2


def recipe_seconds(X, y, seed):
    torch.manual_seed(seed)
    torch.set_default_dtype(torch.float64)  # a jitter of 1e-5 does not keep float32 definite
    ids, times = torch.tensor(X.iloc[:, :-1].to_numpy(int)), torch.tensor(X["time"].to_numpy())
    model, y = EagerNonfat((ids.amax(0) + 1).tolist()), torch.tensor(y)
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def train(epochs):
        for _ in range(epochs):
            for batch in torch.randperm(len(y)).split(1000):
                adam.zero_grad()
                model.loss(ids[batch], times[batch], y[batch], len(y) / len(batch)).backward()
                adam.step()

    train(1)
    seconds = timed(train, TIMED_EPOCHS) * EPOCHS / TIMED_EPOCHS
    torch.set_default_dtype(torch.float32)
    return seconds


def beijing():
    print(f"Beijing, {torch.get_num_threads()} thread(s): seconds")
    data, runs = datasets.fetch_beijing_air(), []
    X, y = data.train, data.train_target
    held = np.random.default_rng(0).random(len(y)) < 0.1
    NonfatTrajectory(max_iter=3).fit(X, y)  # loads the kernels
    for seed in SEEDS:
        for epochs in range(2, 100, 2):
            short = NonfatTrajectory(early_stopping=False, max_iter=epochs, random_state=seed)
            seconds = timed(short.fit, X[~held], y[~held])
            if rmse(y[held], short.predict(X[held])) <= PUBLISHED_ERROR * rmse(y[held], 0):
                break
        default = timed(NonfatTrajectory(random_state=seed).fit, X, y)
        runs.append([recipe_seconds(X, y, seed), default, seconds, epochs])
    theirs, default, short, epochs = np.transpose(runs)
    report(f"published recipe, {EPOCHS:,} epochs from {TIMED_EPOCHS}", theirs, 0)
    report("a whole default fit", default, 2)
    report("  in percent of the recipe", 100 * default / theirs, 2)
    report(f"the shortest fit to reach {PUBLISHED_ERROR} on held-out entries", short, 2)
    report("  its epochs", epochs, 0)


def scaling():
    print("Ten epochs of generated readings from 40 stations: microseconds per entry and epoch")
    for n in (10**4, 10**5, 10**6):
        made = datasets.make_readings(40, 5, n // (200 * 24) + 1, observed=1, random_state=100)
        X, y = made.data[:n], made.target[:n]
        models = (
            NonfatTrajectory(early_stopping=False, max_iter=10, random_state=s) for s in SEEDS
        )
        report(f"{n:,} entries", [1e5 * timed(model.fit, X, y) / n for model in models], 2)


if __name__ == "__main__":
    print_machine()
    beijing()
    scaling()
