"""Compile each Triton kernel for sm_80 and sm_90, with the arguments that the library passes it."""

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from sktensor_neural.kernels.gpu import launch
from sktensor_neural.models.cp import CP
from sktensor_neural.models.interaction import row_width
from sktensor_neural.models.likelihoods import Bernoulli
from sktensor_neural.models.neat import NeAT
from sktensor_neural.training.batches import Batches, Observations
from sktensor_neural.training.candidates import candidate_scorer
from sktensor_neural.training.devices import Device
from sktensor_neural.training.gpu_engines import FusedGpuEngine
from sktensor_neural.training.links import Links, LinkSet
from sktensor_neural.training.team import ALONE

done = set()


def compile_instead(kernel, grid, args, options):
    pairs = list(zip(kernel.params, args, strict=True))
    fixed = {p.name: value for p, value in pairs if p.is_constexpr}
    signature = {
        p.name: "constexpr" if p.is_constexpr else mangle_type(value) for p, value in pairs
    }
    if (key := repr((kernel.fn, signature, fixed))) not in done:
        done.add(key)
        for arch in (80, 90):
            source, target = ASTSource(kernel, signature, fixed), GPUTarget("cuda", arch, 32)
            assert triton.compile(source, target, options).asm["cubin"]
            print(f"{kernel.fn.__module__}.{kernel.fn.__name__} sm_{arch}")


launch.dispatch = compile_instead
device, rows = Device(torch.device("cpu"), triton=True), np.int32([[3, 5, 7], [4, 6, 8]])
links = Links.plan(LinkSet.of(rows), rows, list(rows.T), 2, None, True, False, ALONE)
batches = Batches(Observations.of(Bernoulli(), rows, None, None), links, 9, 6, seed=0)
for module in (CP(3, 32), NeAT(3, 32, [32], 0.2, 0, False), NeAT(3, 32, [8], 0.8, 0.2, True)):
    table = np.zeros((9, row_width(32)), np.float32)
    weights = np.zeros(1 + module.count_weights(), np.float32)
    engine = FusedGpuEngine(module, Bernoulli(), table, weights, True, device.place)
    if isinstance(module, CP):
        engine.state.anchors = engine.state.moments.clone()
    engine.run(engine.blocks(batches, 0), batches.size, np.zeros(1))
    if module.split(weights[1:], 0):
        candidate_scorer(module, weights, table, None, 0, rows[:, 0], device)(rows)
