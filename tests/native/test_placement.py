"""The real engines here have no GPU, so a made-up libllama stands in for those that do."""

import ctypes
import subprocess

import llama_cpp
import pytest

from npast.analysis.findings import diagnose
from npast.native import gpu
from npast.native.placement import Placement, ask, placed
from npast.record import Runtime
from tests.support.records import make_generation

# Four layers and the output. The last OFFLOADED of them are on the one device beside the CPU.
SOURCE = r"""
#include <stddef.h>
typedef struct { int type; const char *backend; } device;
static device devices[] = {{0, "CPU"}, {TYPE, BACKEND}};
size_t ggml_backend_dev_count(void) { return 1 + FOUND; }
device *ggml_backend_dev_get(size_t i) { return devices + i; }
int ggml_backend_dev_type(device *d) { return d->type; }
device *ggml_backend_dev_backend_reg(device *d) { return d; }
const char *ggml_backend_reg_name(device *d) { return d->backend; }
int llama_model_n_layer(void *m) { return 4; }
#if EXPORTS
device *_ZNK11llama_model9dev_layerEi(void *m, int i) { return devices + (i >= 5 - OFFLOADED); }
device *_ZNK11llama_model10dev_outputEv(void *m) { return devices + (OFFLOADED > 0); }
size_t _ZNK11llama_model9n_devicesEv(void *m) { return ALLOWED; }
#endif
#if LINKED
void ggml_backend_cuda_reg(void) {}
#endif
"""
CUDA = {"TYPE": 1, "BACKEND": '"CUDA"', "FOUND": 1, "ALLOWED": 1, "OFFLOADED": 0}
BROKEN = {"FOUND": 0, "ALLOWED": 0}


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "names", lambda: ("Card",))

    def engine(**changes):
        values = CUDA | {"EXPORTS": 1, "LINKED": 0} | changes
        build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libllama.so"]
        defines = [f"-D{name}={value}" for name, value in values.items()]
        subprocess.run([*build, *defines], input=SOURCE.encode(), check=True)
        return placed(Runtime(n_layers=5), ask(ctypes.CDLL(tmp_path / "libllama.so"), 1))

    return engine


def said(runtime):
    generation = make_generation(runtime=runtime, engine="llama-server")
    return " ".join(f"{f.message} {f.remedy}" for f in diagnose(generation))


@pytest.mark.parametrize(
    ("changes", "local", "remote"),
    [
        ({"OFFLOADED": 5}, 5, None),
        ({"OFFLOADED": 2}, 2, None),
        ({"OFFLOADED": 5, "TYPE": 2, "BACKEND": '"Vulkan"'}, 5, None),
        ({"OFFLOADED": 5, "BACKEND": '"RPC"'}, 0, 5),
        ({"EXPORTS": 0}, None, None),
    ],
)
def test_layers_are_counted_where_they_are(engine, changes, local, remote):
    runtime = engine(**changes)
    assert (runtime.gpu_layers, runtime.rpc_layers, said(runtime)) == (local, remote, "")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "none of its 5 layers was offloaded"),
        ({"ALLOWED": 0}, "Take away --device none"),
        (BROKEN | {"LINKED": 1}, "Check the driver"),
        (BROKEN, "Use a build of llama.cpp with a GPU back end"),
        ({"BACKEND": '"RPC"'}, "this build cannot use one"),
        ({"BACKEND": '"BLAS"', "TYPE": 2, "ALLOWED": 0}, "this build cannot use one"),
    ],
)
def test_each_cause_of_a_fallback_gets_its_own_remedy(engine, changes, words):
    assert words in said(engine(**changes))


def test_a_back_end_that_could_not_be_loaded_is_no_wrong_build(engine, tmp_path):
    (tmp_path / "libggml-cuda.so").touch()
    assert "Check the driver" in said(engine(**BROKEN))


def test_the_real_engine_says_where_its_layers_are(llama, load):
    library = llama_cpp.llama_cpp._lib
    placement = ask(library, llama.model)
    assert (placement.gpu_layers, placement.rpc_layers) == (0, 0)
    assert min(placement) == 0
    only_words = load(vocab_only=True)
    assert ask(library, only_words.model) == ask(library)


def test_a_library_that_says_nothing_leaves_all_unknown():
    assert ask(ctypes.CDLL("libm.so.6"), 1) == Placement()
    assert placed(Runtime(), Placement()) == Runtime(gpus=gpu.names())
