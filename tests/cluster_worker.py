"""One process of `test_clusters`: ``cluster_worker.py DIRECTORY [die]``."""

import os
import sys

import numpy as np

from sktensor_neural import CPDecomposer, NCFDecomposer, NeATDecomposer, datasets, io
from sktensor_neural.model_selection import split_entries, to_table
from sktensor_neural.training import settings, team

LINKS = split_entries(
    datasets.make_bibliography(400, 2000, random_state=0).frame, 0.2, random_state=0
)
VALUES = [
    to_table(part)
    for part in split_entries(
        datasets.make_low_rank_tensor((20, 18, 16), 3000, 2, bias=1, random_state=0).data,
        random_state=0,
    )
]
OPTIONS = {"random_state": 0, "batch_size": 256, "max_iter": 20}

if __name__ == "__main__":
    rank, folder, sent = int(os.environ["RANK"]), sys.argv[1], []
    exchange = team.Cluster.exchange
    team.Cluster.exchange = lambda self, touched, dense: (
        sent.append(touched.numel()),
        exchange(self, touched, dense),
    )[1]
    if sys.argv[2:] and rank:
        settings.History.record = lambda *_: os._exit(9)
    options = OPTIONS | {"distributed": True, "batch_size": 128}

    # The shares differ in size, and each has authors that the other lacks.
    share = LINKS[0][(LINKS[0]["author"].astype(str) < "author 3") == bool(rank)].astype(str)
    io.save(NeATDecomposer(**options).fit(share), f"{folder}/links{rank}")
    (table, y), own = VALUES[0], slice(rank, None, 2)
    weights = np.full(len(y[own]), 2.0) if rank else None
    for name, estimator in (("cp", CPDecomposer), ("ncf", NCFDecomposer)):
        model = estimator(**options, rank=4, checkpoint=f"{folder}/state")
        io.save(model.fit(table[own], y[own], weights), f"{folder}/{name}{rank}")

    for size in (10, 10_000):
        X = np.random.default_rng(rank).integers(size, size=(1280, 3))
        CPDecomposer(**options | {"max_iter": 1}).fit(X, np.arange(1280.0))
        sys.stdout.write(f"sent {sent[-1]}\n")
    try:
        CPDecomposer(**options).fit(X, np.arange(1280.0) if rank else None)
    except ValueError as error:
        print(error, flush=True)
