"""An epoch of each torch model, beside plain eager torch and beside its bare matrix products.

Run it on an idle machine: ``family_speed.py [model ...]``.
"""

import sys

import numpy as np
import torch
from baselines import MODELS, SEEDS, labelled, print_machine, timed
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from sktensor_neural import datasets

BATCH, STEPS, TIMED_STEPS = 1024, 158, 12  # an epoch of MovieLens, with a non-link per link
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")


class Products(TorchDispatchMode):
    """Notes the matrix products that run inside it, so that they can be timed alone."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args, kwargs=None):
        if operation.overloadpacket.__name__ in PRODUCTS:
            self.calls.append((operation, [arg.detach() for arg in args]))
        return operation(*args, **kwargs or {})

    def replay(self):
        for operation, args in self.calls:
            operation(*args)


def eager_step(module, data, seed):
    """Return a step with the same interaction, on embedding tables under fused dense Adam."""
    torch.manual_seed(seed)
    cells, labels = map(torch.from_numpy, labelled(data.train, data.train_negatives))
    tables = [nn.Parameter(torch.rand(size, module.rank)) for size in data.train.shape]
    start = module.initial_weights(np.random.default_rng(seed))
    nn.utils.vector_to_parameters(torch.from_numpy(start).float(), module.parameters())
    adam = torch.optim.Adam([*tables, *module.parameters()], 1e-3, fused=True)

    def step():
        batch = torch.randint(len(cells), (BATCH,))
        rows = [nn.functional.embedding(cells[batch, k], u) for k, u in enumerate(tables)]
        adam.zero_grad()
        scores = module(torch.stack(rows, 1))
        nn.functional.binary_cross_entropy_with_logits(scores, labels[batch].float()).backward()
        adam.step()

    return step


def epochs(name, rank, data, seed):
    """Return the seconds per epoch: ours, eager torch's, and the products' alone."""
    options = {"n_negatives": 1, "batch_size": BATCH, "early_stopping": False, "max_iter": 1}
    model = MODELS[name](rank=rank, random_state=seed, **options)
    ours = timed(model.fit, data.train)
    if ours < 1:  # A longer fit spreads the reading of the input.
        ours = timed(model.set_params(max_iter=5).fit, data.train) / 5
    step, products = eager_step(model._fitted.model.interaction, data, seed), Products()
    with products:
        step()
    rivals = ([timed(f) for _ in range(TIMED_STEPS)] for f in (step, products.replay))
    return ours, *(STEPS * np.median(times) for times in rivals)


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print_machine()
    print(f"A MovieLens epoch on {torch.get_num_threads()} thread(s)")
    print(f"{'ms':>26}{'eager / ours':>14}{'ours / products':>17}")
    movielens = datasets.fetch_movielens()
    MODELS["NCF"](max_iter=2).fit(movielens.test)  # loads the kernels
    for name in sys.argv[1:] or ("Tucker", "NCF", "CoSTCo", "NTM"):
        for rank in (8, 32, 128):
            seeds = SEEDS[:1] if (name, rank) == ("Tucker", 128) else SEEDS
            ours, eager, bare = np.mean([epochs(name, rank, movielens, s) for s in seeds], axis=0)
            row = f"{name:8}{rank:8}{1000 * ours:10.0f}{eager / ours:14.2f}{ours / bare:17.2f}"
            print(row, flush=True)
