"""An allocation that failed, and the setting with which it would fit."""

from npast.analysis.findings.remedies import Controls, byte_size
from npast.record import HOST, Change, Crash, Run

DEFAULT_UBATCH = 512
_MARGIN = 2**30  # Bytes on a GPU, for the buffers that come later. --fit leaves as much.
_WEIGHTS_SHARE = 0.85  # The rest is for the cache of the same layers.
_LEAST_CONTEXT, _LEAST_UBATCH = 512, 16
_NAMES = {"weights": "the weights", "cache": "the KV cache", "compute": "its compute buffers"}

Remedy = tuple[str, Change | None]


def out_of_memory(run: Run, crash: Crash, names: Controls) -> tuple[str, str, Change | None]:
    """Give the message, the remedy and its change."""
    where = {HOST: " in RAM", None: ""}.get(crash.device, f" on {crash.device}")
    what = f" for {_NAMES[crash.buffer]}" if crash.buffer else ""
    n_ctx = _context(run)
    what += f" of {n_ctx} tokens" if n_ctx and crash.buffer == "cache" else ""
    said = f"The engine found no room{where}{what}."
    if crash.asked_bytes:
        said += f" It asked for {byte_size(crash.asked_bytes)}"
        if crash.free_bytes is None:
            said += "."
        elif crash.free_bytes < crash.asked_bytes:
            said += f", and {byte_size(crash.free_bytes)} was free."
        else:
            said += ". Another program took the room, or a limit on the process is lower."
    fit = {"cache": _smaller_cache, "weights": _fewer_layers, "compute": _smaller_batch}
    remedy = fit[crash.buffer](run, crash, names) if crash.buffer else None
    return said, *(remedy or _anything_smaller(run, crash, names))


def _context(run: Run) -> int | None:
    """Give the size of all slots together."""
    return run.number("--ctx-size") or run.runtime.n_ctx


def _share_that_fits(crash: Crash) -> float | None:
    asked, free = crash.asked_bytes, crash.free_bytes
    if not asked or free is None or free >= asked:
        return None
    # The host's figure is all of its memory, of which the system and the engine's code need some.
    return (free / 2 if crash.device == HOST else free - min(_MARGIN, free / 4)) / asked


def _power_of_two(at_most: float) -> int:
    return 1 << int(at_most).bit_length() >> 1


def _smaller_cache(run: Run, crash: Crash, names: Controls) -> Remedy | None:
    if not (n_ctx := _context(run)):
        return None
    share = _share_that_fits(crash)
    slots = run.number("--parallel") or 1
    size = _power_of_two(n_ctx * (0.25 if share is None else share))
    size = min(size, (run.runtime.n_ctx_train or size) * slots)
    if size < _LEAST_CONTEXT:
        return None
    size //= slots if run.engine == "ollama" else 1  # It gives each slot that much.
    flag = names.context.format(size)
    remedy = f"Try {flag}." if share is None else f"Use {flag}, which fits."
    if names.small_cache and "q" not in run.settings.get("--cache-type-k", ""):
        remedy += f" With {names.small_cache}, a token takes about half the room."
    return remedy, names.change(ctx_size=size)


def _fewer_layers(run: Run, crash: Crash, names: Controls) -> Remedy | None:
    if crash.device == HOST:
        return None
    given = run.number("--n-gpu-layers")
    # Numbers such as 99 and 999 only stand for all layers.
    layers = run.runtime.gpu_layers or (given if given and given < 99 else None)
    if layers and (share := _share_that_fits(crash)):
        count = int(layers * share * _WEIGHTS_SHARE)
        remedy = (
            f"Set {names.gpu_layers} to {count} of these {layers}, which fit; the rest then run "
            "on the CPU, slowly. A smaller quantisation may fit whole."
        )
        return remedy, names.change(n_gpu_layers=count)
    own_choice = f"Take away {names.gpu_layers}, so that the engine offloads only what fits"
    lead = own_choice if given and names.fits_by_itself else f"Lower {names.gpu_layers}"
    return f"{lead}; stop other programs that use the GPU; or take a smaller quantisation.", None


def _smaller_batch(run: Run, crash: Crash, names: Controls) -> Remedy | None:
    given = run.number("--batch-size") if run.engine == "ollama" else run.number("--ubatch-size")
    share = _share_that_fits(crash)
    size = _power_of_two((given or DEFAULT_UBATCH) * (0.25 if share is None else share))
    if size < _LEAST_UBATCH:
        return None
    remedy = f"Try {names.ubatch_size.format(size)}, which shrinks them, or a smaller context."
    return remedy, names.change(ubatch_size=size)


def _anything_smaller(run: Run, crash: Crash, names: Controls) -> Remedy:
    ways = [f"a smaller context, with {names.context.format('N')}", "a smaller quantisation"]
    if crash.device != HOST:
        ways.insert(0, f"fewer layers on the GPU, with {names.gpu_layers}")
    if crash.buffer == "weights" and run.settings.keys() & {"--no-mmap", "--mlock"}:
        ways.insert(0, "no --no-mmap or --mlock")
    return f"Free some memory, or use {'; '.join(ways[:-1])}; or {ways[-1]}.", None
