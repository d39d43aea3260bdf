"""Where a start-up put the model and its cache, and why."""

import re
from collections import Counter

from npast.record import HOST, Buffer, BufferKind, Offload, OffloadSetting

_SIZE = re.compile(r"(\d{1,7}(?:\.\d{1,9})?) ([KMG]i)?B\b", re.ASCII)
_UNITS = ("", "Ki", "Mi", "Gi")
_MOST_BUFFERS = 256


def total_bytes(text: str) -> int:
    """Add up the sizes in a text such as "[15.3 GiB 600 MiB]"."""
    return sum(int(float(n) * 1024 ** _UNITS.index(unit)) for n, unit in _SIZE.findall(text))


def device_of(buffer: str) -> str:
    """Tell the host's buffers from a GPU's, as native/placement.h does."""
    on_host = buffer.startswith(("CPU", "AMX")) or "_Host" in buffer
    return HOST if on_host else buffer[:40].removesuffix("_Mapped")


class Memory:
    """The sizes are in bytes, and 0 where the log has not given them."""

    def __init__(self) -> None:
        self.set_by: OffloadSetting | None = None
        self.overflows = False  # --fit left parts of the GPU's layers on the CPU.
        self.file = 0
        self.needed = self.free = self.cache = self.host = 0  # As the engine estimated them.
        self.projected = 0  # By --fit, for the layers that were asked for.
        self.free_by_gpu: dict[str, int] = {}
        self.sizes: Counter[tuple[BufferKind, str]] = Counter()  # By kind and device.

    def add(self, kind: BufferKind, buffer: str, size: int) -> None:
        key = kind, device_of(buffer)
        if size and len(self.sizes) < _MOST_BUFFERS:
            # An engine may reserve its compute buffers several times, and keeps one.
            self.sizes[key] = size if kind == "compute" else self.sizes[key] + size

    def buffers(self) -> tuple[Buffer, ...]:
        sizes, on_gpus = self.sizes.copy(), self._total("weights", on_host=False)
        if self.file > on_gpus > 0:  # A mapped buffer also spans what lies between its tensors.
            sizes["weights", HOST] = min(sizes["weights", HOST], self.file - on_gpus)
        return tuple(Buffer(kind=kind, device=on, bytes=n) for (kind, on), n in (+sizes).items())

    @property
    def uses_a_gpu(self) -> bool | None:
        return bool(self._total("weights", on_host=False)) if self.sizes else None

    def offload(self, gpu_layers: int | None, n_layers: int | None) -> Offload | None:
        # With every layer on the GPU, a buffer's size does not tell experts from embeddings.
        divided = gpu_layers and (gpu_layers < (n_layers or 0) or self.overflows)
        if not divided:
            return None
        cpu = sum(b.bytes for b in self.buffers() if (b.kind, b.device) == ("weights", HOST))
        gpu = self._total("weights", on_host=False)
        cache = self._total("cache", on_host=True) + self._total("cache", on_host=False)
        if cpu and not gpu:  # A build without a GPU can say that it offloaded layers.
            return None
        return Offload(
            set_by=self.set_by,
            cpu_bytes=cpu or None,
            gpu_bytes=gpu or None,
            cache_bytes=cache or self.cache or None,
            needed_bytes=self.needed or (cpu + gpu + cache if cpu else None),
            free_bytes=self.free or sum(self.free_by_gpu.values()) or None,
        )

    def _total(self, kind: BufferKind, on_host: bool) -> int:
        sizes = self.sizes.items()
        return sum(n for (its, device), n in sizes if its == kind and (device == HOST) == on_host)
