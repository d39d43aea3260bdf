"""A model that is divided between a GPU and the CPU, behind npast. The GPU is made up."""

import asyncio
import subprocess
from types import SimpleNamespace

import pytest

from npast.analysis.findings import diagnose
from npast.record import Timings
from npast.sources.http.ollama.server import Ollama
from tests.support import llama_server
from tests.support.fast_model import fast_model
from tests.support.records import make_generation
from tests.support.servers import npast_server

# It tells the tap, and nothing else, that the output layer is on a GPU.
SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#define REAL(type, argument) ((type (*)(void *))dlsym(RTLD_NEXT, __func__))(argument)
static int gpu;
void *_ZNK11llama_model10dev_outputEv(void *model) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    return strstr(caller.dli_fname, "libllama") ? REAL(void *, model) : &gpu;
}
int ggml_backend_dev_type(void *d) { return d == &gpu ? 1 : REAL(int, d); }
void *ggml_backend_dev_backend_reg(void *d) { return d == &gpu ? 0 : REAL(void *, d); }
void ggml_backend_dev_memory(void *d, size_t *left, size_t *total) { *left = *total = 0; }
"""


def slow_finding(runtime, engine):
    generation = make_generation(runtime=runtime, engine=engine, timings=Timings(predict_ms=5000))
    return next((f for f in diagnose(generation) if f.code == "partial_offload"), None)


def test_run_reads_the_reason_from_the_servers_command(db, tmp_path):
    library = tmp_path / "gpu.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(build, input=SOURCE.encode(), check=True)
    program, *arguments = llama_server.command(fast_model(), "-ngl", 1, "--fit", "off")
    wrapper = tmp_path / "llama-server"  # The tap looks only in libraries that follow it.
    wrapper.write_text(f'#!/bin/sh\nLD_PRELOAD="$LD_PRELOAD {library}" exec "{program}" "$@"\n')
    wrapper.chmod(0o700)
    with npast_server("run", "--", wrapper, *arguments, db=db) as server:
        record = server.record(server.call("/completion", {"prompt": "a", "n_predict": 2}))
    assert (record.runtime.gpu_layers, record.runtime.offload.set_by) == (1, "--n-gpu-layers")
    finding = slow_finding(record.runtime, record.engine)
    assert (finding.reason, finding.evidence["cpu_layers"]) == (
        "asked",
        record.runtime.n_layers - 1,
    )


def loaded(*requests, parameters=""):
    """The runtime after the last of the requests, each its `num_gpu` and GiB in video memory."""
    info = {"general.architecture": "elm", "elm.block_count": 32}
    pages = {"/api/show": {"model_info": info, "parameters": parameters}}

    async def ask(path, *_):
        return pages[path]

    ollama = Ollama(SimpleNamespace(ask=ask, is_local=False), "0.24.0", None)
    for num_gpu, gib in requests:
        pages["/api/ps"] = {"models": [{"name": "elm", "size": 8 << 30, "size_vram": gib << 30}]}
        facts = asyncio.run(ollama.loaded("elm", {}, num_gpu))
    return facts.runtime


@pytest.mark.parametrize(
    ("requests", "parameters", "reason"),
    [
        ([(None, 6)], "", "does_not_fit"),
        ([(20, 6)], "", "asked"),
        ([(None, 6)], "top_k      20\nnum_gpu    20", "asked"),
        ([(20, 6), (None, 6)], "", "asked"),  # It is still loaded as the first one asked.
        ([(10, 3), (None, 6)], "", "does_not_fit"),
        ([(999, 6)], "", None),
        ([(None, 8)], "", None),
        ([(None, 0)], "", None),
    ],
)
def test_ollama_shows_how_much_is_in_video_memory(requests, parameters, reason):
    finding = slow_finding(loaded(*requests, parameters=parameters), "ollama")
    assert (finding and finding.reason) == reason
    assert not finding or "2.0 GiB of the model (25%)" in finding.message
