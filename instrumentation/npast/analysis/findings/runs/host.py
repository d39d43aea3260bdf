"""A run that asks more of the machine than it has."""

from npast.analysis.findings.case import counted, known
from npast.analysis.findings.remedies import byte_size, controls_of
from npast.record import HOST, Finding, Run


def cpu_starved(run: Run) -> Finding | None:
    runtime, names = run.runtime, controls_of(run.engine)
    threads, cores = runtime.threads, runtime.cores
    all_on_a_gpu = runtime.gpu_layers and runtime.gpu_layers == runtime.n_layers
    if not (threads and cores and threads > cores) or all_on_a_gpu:
        return None
    return Finding(
        code="cpu_starved",
        reason="threads",
        message=f"The engine has {threads} threads on {counted(cores, 'core')}. At each step they "
        "all wait for those that have none.",
        remedy=f"Set {names.threads.format(cores)}, or half of that if two share each core.",
        change=names.change(threads=cores, threads_batch=cores),
        evidence=known(threads=threads, cores=cores),
    )


def paging(run: Run) -> Finding | None:
    if not (run.host_bytes and run.ram_bytes and run.host_bytes > run.ram_bytes):
        return None
    cache = sum(one.bytes for one in run.buffers if (one.kind, one.device) == ("cache", HOST))
    names, ways = controls_of(run.engine), ["a smaller quantisation or model"]
    if 10 * cache > run.host_bytes:
        slots = f" and {names.one_slot}" if (run.number("--parallel") or 1) > 1 else ""
        ways.append(f"a smaller context{slots}, since the cache takes {byte_size(cache)}")
    return Finding(
        code="paging",
        message=f"The model needs {byte_size(run.host_bytes)} of memory, and the machine has "
        f"{byte_size(run.ram_bytes)} in all. The rest has to come from disk as it is needed.",
        remedy=f"Use {'; or '.join(ways)}.",
        evidence=known(needed_bytes=run.host_bytes, ram_bytes=run.ram_bytes),
    )
