"""Findings about the back end."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import NO_DEVICE
from npast.record import Finding


def non_finite_logits(case: Case) -> Finding | None:
    tokens = case.generation.tokens
    if not (broken := [token.index for token in tokens if token.non_finite]):
        return None
    remedy = "Check the model file against its published checksum, and try another quantisation"
    if attention := case.controls.plain_attention:
        remedy += f", or run with {attention}"
    return Finding(
        code="non_finite_logits",
        token_index=broken[0],
        message=f"The back end computed NaN or infinity for {len(broken)} of "
        f"{counted(len(tokens), 'token')}, so those were not the model's choice.",
        remedy=f"{remedy}.",
        evidence=known(non_finite=len(broken), tokens=len(tokens)),
    )


def request_part_ignored(case: Case) -> Finding | None:
    if not (ignored := case.generation.ignored):
        return None
    if "tools" in ignored:
        said = (
            "The server skipped tools of a type that it does not support, and did not tell the "
            "client. The model never saw them."
        )
        remedy = "Have the client offer them as function tools, or leave them out."
    else:
        said = (
            "The server could not parse the grammar for this request's tools or schema. It "
            "answered without one, and did not tell the client, so nothing held the answer to it."
        )
        remedy = (
            "Take bounds above about 2,000, such as a maxLength, and classes such as \\d in a "
            "pattern, out of the schemas. The server's log has the rule at fault."
        )
    reason = "tools" if "tools" in ignored else "grammar"
    return Finding(code="request_part_ignored", reason=reason, message=said, remedy=remedy)


def cpu_fallback(case: Case) -> Finding | None:
    runtime, names = case.generation.runtime, case.controls
    count = len(runtime.gpus) or runtime.gpu_devices
    # A build without a GPU back end accepts a number of layers, and ignores it.
    if (
        not (count or runtime.gpu_missed)
        or runtime.rpc_layers
        or (runtime.gpu_layers != 0 and runtime.gpu_build is not False)
    ):
        return None
    change = None
    if runtime.gpu_build is False:
        reason = "this build cannot use one"
        remedy = f"{names.gpu_build}, then load the model with {names.offload}."
    elif runtime.gpu_missed and runtime.gpu_build is None:
        reason = "it found no usable GPU"
        remedy = f"{names.gpu_build}. If this is one: {NO_DEVICE}"
    elif runtime.gpu_devices == 0 and runtime.gpus and case.generation.engine == "ollama":
        reason = "Ollama saw it, but its runner loaded only the CPU back end"
        remedy = f"{names.gpu_build}, which belong in lib/ollama beside its program. {NO_DEVICE}"
    elif runtime.gpu_devices == 0:
        reason, remedy = "this build has a GPU back end, but that found no device", NO_DEVICE
    elif runtime.gpus_excluded:
        reason = "it was told to use no device"
        remedy = f"Take away {names.no_device}, and load the model with {names.offload}."
    else:
        layers = f"none of its {runtime.n_layers} layers" if runtime.n_layers else "no layer"
        reason, remedy = f"{layers} was offloaded", f"Load the model with {names.offload}."
        change = names.change(n_gpu_layers=999)
    name = f" ({runtime.gpus[0]})" if runtime.gpus else ""
    lead = f"The machine has {counted(count, 'GPU')}{name}" if count else "The engine wanted a GPU"
    return Finding(
        code="cpu_fallback",
        message=f"{lead}, but the model runs on the CPU: {reason}.",
        remedy=remedy,
        change=change,
        evidence=known(
            gpus=count or None,
            gpu_devices=runtime.gpu_devices,
            gpu_layers=0,
            n_layers=runtime.n_layers,
        ),
    )
