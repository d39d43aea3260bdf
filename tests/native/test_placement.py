"""The real engines here have no GPU, so a made-up libllama stands in for those that do."""

import ctypes
import subprocess
from types import SimpleNamespace

import gguf
import llama_cpp
import pytest

from npast.analysis.findings import diagnose
from npast.native import gpu
from npast.native.placement import Placement, ask, placed
from npast.protocol.commands import settings_in
from npast.protocol.llama_server.arguments import offload_settings
from npast.record import Runtime, Timings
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
/* Each tensor is its type, its buffer's name and its size. */
static struct { int type; const char *buffer; size_t mib; } data[] = {
    {0, "CPU_Mapped", 500}, {0, "CUDA_Host", ON_CPU}, {0, "CUDA0", 3072}};
static struct { const char *name; char rest[24]; void *tensor; } tensors[] = {
    {"token_embd.weight", "", data}, {"blk.0.ffn_up_exps.weight", "", data + 1},
    {"output.weight", "", data + 2}};
static void *vector[] = {tensors, tensors + 3};
void *_Z29llama_internal_get_tensor_mapB5cxx11PK11llama_model(void *m) { return vector; }
_Bool _ZNK11llama_model20has_tensor_overridesEv(void *m) { return OVERRIDES; }
const char *ggml_backend_buffer_name(const char *buffer) { return buffer; }
size_t ggml_nbytes(size_t *tensor) { return tensor[2] << 20; }
void ggml_backend_dev_memory(device *d, size_t *left, size_t *total) {
    *left = (size_t)FREE << 20;
    *total = (size_t)1 << 36;
}
#endif
#if LINKED
void ggml_backend_cuda_reg(void) {}
#endif
"""
CUDA = {"TYPE": 1, "BACKEND": '"CUDA"', "FOUND": 1, "ALLOWED": 1, "OFFLOADED": 0}
BROKEN = {"FOUND": 0, "ALLOWED": 0}
MEMORY = {"ON_CPU": 2048, "OVERRIDES": 0, "FREE": 1024}
EXPERTS = {"OFFLOADED": 5, "OVERRIDES": 1}


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "names", lambda: ("Card",))

    def engine(command="", **changes):
        values = CUDA | MEMORY | {"EXPORTS": 1, "LINKED": 0} | changes
        build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libllama.so"]
        defines = [f"-D{name}={value}" for name, value in values.items()]
        subprocess.run([*build, *defines], input=SOURCE.encode(), check=True)
        placement = ask(ctypes.CDLL(tmp_path / "libllama.so"), 1)
        return placed(
            Runtime(n_layers=5), placement, offload_settings(settings_in(command.split()))
        )

    return engine


def said(runtime, **fields):
    generation = make_generation(runtime=runtime, engine="llama-server", **fields)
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


@pytest.mark.parametrize(
    ("command", "changes", "words"),
    [
        ("", {"OFFLOADED": 2}, "3 of the model's 5 layers and 2.0 GiB of its weights, for lack"),
        ("-ngl 2 -ngl auto", {"OFFLOADED": 2}, "at least 5.0 GiB on the GPU, which had 4.0 GiB"),
        ("-ngl 2", {"OFFLOADED": 2, "FREE": 9000}, "Load the model with --n-gpu-layers 999"),
        ("-ngl 2", {"OFFLOADED": 2, "FREE": 2500}, "Take away --n-gpu-layers"),
        ("-ngl 2", {"OFFLOADED": 2}, "Then raise --n-gpu-layers"),
        ("", EXPERTS, "2.0 GiB of the model (40%), for lack of room"),
        ("-ngl 99 -cmoe", EXPERTS | {"FREE": 9000}, "Take away --cpu-moe"),
        ("-ngl 99 --n-cpu-moe 3", EXPERTS, ""),  # It is the best use of a GPU that is too small.
        ("-ot token_embd=CPU", EXPERTS | {"ON_CPU": 0, "FREE": 9000}, ""),
        ("", EXPERTS | {"ON_CPU": 30}, ""),
        ("", {"OFFLOADED": 5}, ""),
    ],
)
def test_a_divided_model_is_told_why_and_what_to_change(engine, command, changes, words):
    text = said(engine(command, **changes), timings=Timings(prompt_ms=500, predict_ms=2000))
    assert words in text
    assert ("took 2.5 s" in text) if words else not text


def test_a_setting_may_come_from_a_variable_which_a_flag_overrides():
    variables = {"LLAMA_ARG_N_GPU_LAYERS": "20", "LLAMA_ARG_CPU_MOE": "0", "HOME": "/"}
    assert offload_settings(settings_in(["llama-server"], variables)) == ("--n-gpu-layers",)
    assert offload_settings(settings_in(["llama-server", "--n_gpu_layers", "-1"], variables)) == ()


def test_the_real_engines_tensors_are_weighed_without_the_embeddings(llama):
    class Library(SimpleNamespace):
        def __getattr__(self, name):
            return getattr(llama_cpp.llama_cpp._lib, name)

    lies = {  # That the CPU is a GPU, and that tensors were placed by name.
        name: ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 1)
        for name in ("ggml_backend_dev_type", "_ZNK11llama_model20has_tensor_overridesEv")
    }
    tensors = gguf.GGUFReader(llama.model_path).tensors
    weights = sum(t.n_bytes for t in tensors if t.name != "token_embd.weight")
    placement = ask(Library(**lies), llama.model)
    assert (placement.cpu_mib, placement.gpu_mib) == (weights >> 20, 0)


def test_a_back_end_that_could_not_be_loaded_is_no_wrong_build(engine, tmp_path):
    (tmp_path / "libggml-cuda.so").touch()
    assert "Check the driver" in said(engine(**BROKEN))


def test_the_real_engine_says_where_its_layers_are(llama, load):
    library = llama_cpp.llama_cpp._lib
    placement = ask(library, llama.model)
    assert (placement.gpu_layers, placement.rpc_layers) == (0, 0)
    assert min(placement[:5]) == 0
    only_words = load(vocab_only=True)
    assert ask(library, only_words.model) == ask(library)


def test_a_library_that_says_nothing_leaves_all_unknown():
    assert ask(ctypes.CDLL("libm.so.6"), 1) == Placement()
    assert placed(Runtime(), Placement()) == Runtime(gpus=gpu.names())
