"""Training on a GPU, beside eager torch and ``torch.compile`` on the same card."""

import argparse

import numpy as np
import torch
from baselines import EagerNeAT, report, timed
from temporal_speed import EagerNonfat
from torch import nn

from sktensor_neural import NeATDecomposer, NonfatTrajectory, datasets

SHAPE = (100_000, 50_000, 1000)


def seconds_per_call(step, device, repeats):
    def run(n):
        for _ in range(n):
            step()
        torch.zeros(1, device=device).item()  # waits for the device

    run(5)
    return timed(run, repeats) / repeats


def epoch_of_fit(model, *data, few=2, more=6):
    """Time the further epochs of a longer fit, which leaves out reading and compiling."""
    times = [timed(model.set_params(max_iter=n).fit, *data) for n in (few, few, more)]
    return (times[2] - times[1]) / (more - few)


def rival_rate(batch, compiled, device):
    model = EagerNeAT(SHAPE).to(device)
    adam = torch.optim.Adam(model.parameters(), fused=True)
    cells = torch.tensor(np.random.default_rng(0).integers(SHAPE, size=(batch, 3)), device=device)
    labels = torch.arange(batch, device=device).remainder(2).float()

    def loss(cells):
        return nn.functional.binary_cross_entropy_with_logits(model(cells), labels)

    loss = torch.compile(loss, dynamic=False) if compiled else loss

    def step():
        adam.zero_grad()
        loss(cells).backward()
        adam.step()

    return batch / seconds_per_call(step, device, 50)


def neat(device, batch, steps):
    print(f"NeAT, rank 32, width 32, batch {batch:,}: million entries a second, non-links counted")
    X = np.random.default_rng(0).integers(SHAPE, size=(steps * batch // 2, 3), dtype=np.int32)
    options = {"batch_size": batch, "n_negatives": 1, "early_stopping": False, "random_state": 0}
    ours = 2 * len(X) / epoch_of_fit(NeATDecomposer(device=device, **options), X)
    report("ours" + " (target on an H100: 200)" * (batch == 65_536), ours / 1e6, 1)
    for name, compiled, target in (("eager torch", False, 10), ("torch.compile", True, 3)):
        theirs = rival_rate(batch, compiled, device)
        report(name, theirs / 1e6, 1)
        report(f"ours / {name} (target: {target})", ours / theirs, 1)


def nonfat(device):
    print("NONFAT on generated readings: ms per epoch")
    made = datasets.make_readings(12, 6, 30, observed=1, random_state=0)
    X, y = made.data, made.target
    options = {"early_stopping": False, "device": device, "random_state": 0}
    ours, alike = (
        epoch_of_fit(NonfatTrajectory(batch_size=size, **options), X, y, more=12)
        for size in ("auto", 1000)
    )
    torch.set_default_dtype(torch.float64)
    with torch.device(device):
        model = EagerNonfat([12, 6])
        adam = torch.optim.Adam(model.parameters(), fused=True)
        batch = (torch.randint(6, (1000, 2)), 10 * torch.rand(1000), torch.randn(1000))

        def step():
            adam.zero_grad()
            model.loss(*batch, len(y) / 1000).backward()
            adam.step()

        theirs = seconds_per_call(step, device, 20) * len(y) / 1000
    torch.set_default_dtype(torch.float32)
    report("ours", 1000 * ours, 1)
    report("the published recipe in eager torch / ours (target: 3)", theirs / ours, 1)
    report("  with ours in the recipe's batches of 1,000", theirs / alike, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    chosen = parser.parse_args().device
    print(
        torch.cuda.get_device_name(chosen) if chosen != "cpu" else "CPU",
        f"torch {torch.__version__}",
    )
    neat(chosen, 1024, 4000)
    neat(chosen, 65_536, 400)
    nonfat(chosen)
