from .engines import KernelEngine


class GpuEngine(KernelEngine): ...


class FusedGpuEngine(GpuEngine): ...
