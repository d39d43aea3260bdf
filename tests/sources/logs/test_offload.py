"""`partial_offload`, from the lines of a start-up."""

import pytest

from tests.sources.logs.reading import FIXTURES, read, runs

FITTED = FIXTURES["server-fitted.log"]
UNFITTED = "".join(line for line in FITTED.splitlines(keepends=True) if "_fit_" not in line)
ROOMY = UNFITTED.replace("11776 MiB", "40000 MiB")
ALL_LAYERS = FITTED.replace("22/41", "41/41")
UNCHANGED = (  # With a number of layers given, --fit works out what those alone need.
    "common_params_fit_impl: projected to use 10650 MiB of device memory vs. 11776 MiB of free\n"
    "common_params_fit_impl: will leave 1126 >= 1024 MiB of free device memory, no changes needed\n"
)
REFUSAL = (
    "common_fit_params: failed to fit params to free device memory: "
    "n_gpu_layers already set by user to 22, abort\n"
)


def ollama(*messages, took="1m2.5s"):
    lines = [f"time=2026-01-05T10:00:00.000Z level=INFO source=a.go:1 msg={m}\n" for m in messages]
    return "".join(lines) + f'[GIN] 2026/01/05 - 10:01:03 | 200 | {took} | ::1 | POST "/api/chat"\n'


ESTIMATE = (
    "offload library=cuda layers.requested=-1 layers.model=49 layers.offload=30 "
    'memory.available="[7.0 GiB 512.0 MiB]" memory.required.full="12.5 GiB" '
    'memory.required.kv="3.0 GiB" memory.graph.full="1.1 GiB"'
)
LOADING = '"loading model" "model layers"=49 requested={}'
WEIGHTS = '"model weights" device={} size="{}"'
ON_GPU, ON_CPU = WEIGHTS.format("CUDA0", "5.0 GiB"), WEIGHTS.format("CPU", "3.5 GiB")


def found(text):
    return next((f for f in read(text)[0].findings if f.code == "partial_offload"), None)


def test_it_says_what_is_on_the_cpu_why_and_what_would_make_room():
    slow, brief = read(FITTED)
    [finding] = slow.findings
    assert (finding.reason, brief.findings) == ("does_not_fit", [])
    assert finding.message == (
        "The CPU has 19 of the model's 41 layers and 6.0 GiB of its weights, for lack of room on "
        "the GPU. All of it needs at least 19.0 GiB on the GPU, which had 11.5 GiB free for it. "
        "The engine's steps for this request took 19.5 s."
    )
    assert "--ctx-size 16384, which frees 2.5 GiB" in finding.remedy


@pytest.mark.parametrize(
    ("text", "reason", "words"),
    [
        (UNFITTED, "does_not_fit", "Then load the model with --n-gpu-layers 999"),
        (ROOMY, "asked", "Load the model with --n-gpu-layers 999"),
        (UNCHANGED + UNFITTED, "asked", "needs at least 18.5 GiB"),
        (REFUSAL + UNFITTED, "asked", "Then raise --n-gpu-layers"),
        (UNFITTED.replace("using device", "other"), None, "does not say why"),
        (ALL_LAYERS.replace("22 layers", "41 layers ( 9 overflowing)"), "does_not_fit", "(44%)"),
        (ollama(ESTIMATE), "does_not_fit", "12.5 GiB on the GPU, which had 7.5 GiB"),
        (ollama(ESTIMATE), "does_not_fit", "The request took 62.5 s"),
        (
            ollama(LOADING.format(30), ON_GPU, '"offloaded 30/49 layers to GPU"', ON_CPU),
            "asked",
            "3.5 GiB of its weights, as num_gpu asked",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_reason_follows_the_evidence(text, reason, words):
    finding = found(text)
    assert finding.reason == reason
    assert words in f"{finding.message} {finding.remedy}"


@pytest.mark.parametrize(
    "text",
    [
        ALL_LAYERS,  # Embeddings, or experts that were put on the CPU on purpose.
        FITTED.replace("22/41", "0/41"),
        FITTED.replace("CUDA0 model", "CPU_REPACK model"),  # A build without a GPU.
        ollama(LOADING.format(-1), '"offloaded 49/49 layers to GPU"', ON_GPU, ON_CPU),
        ollama(ESTIMATE, took="412.7ms"),
        ollama(ESTIMATE.replace("offload=30", "offload=0")),
    ],
    ids=range(6),
)
def test_it_stays_silent(text):
    assert found(text) is None


def test_a_runner_that_did_not_find_the_planned_gpu_is_a_fallback():
    listed = '"inference compute" library=cuda name="Card"'
    [finding] = read(ollama(listed, ESTIMATE, '"offloaded 0/49 layers to GPU"'))[0].findings
    assert (finding.code, "Check the driver" in finding.remedy) == ("cpu_fallback", True)


def test_a_start_up_alone_gets_it_too():
    [finding] = runs(FITTED.partition("0.09.000.000")[0])[0].findings
    assert (finding.code, finding.message[:14]) == ("partial_offload", "The CPU has 19")
