"""Findings about the back end and the sampler."""

from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.remedies import NO_DEVICE
from npast.record import Finding

SURE = 0.97  # Below this, a mild penalty mostly trades one good word for another.
# The value at which each penalty does nothing.
_NEUTRAL = {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0, "dry_multiplier": 0}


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
    if runtime.gpu_build is False:
        reason = "this build cannot use one"
        remedy = f"{names.gpu_build}, then load the model with {names.offload}."
    elif runtime.gpu_missed and runtime.gpu_build is None:
        reason = "it found no usable GPU"
        remedy = f"{names.gpu_build}. If this is one: {NO_DEVICE}"
    elif runtime.gpu_devices == 0:
        reason, remedy = "this build has a GPU back end, but that found no device", NO_DEVICE
    elif runtime.gpus_excluded:
        reason = "it was told to use no device"
        remedy = f"Take away {names.no_device}, and load the model with {names.offload}."
    else:
        layers = f"none of its {runtime.n_layers} layers" if runtime.n_layers else "no layer"
        reason, remedy = f"{layers} was offloaded", f"Load the model with {names.offload}."
    name = f" ({runtime.gpus[0]})" if runtime.gpus else ""
    lead = f"The machine has {counted(count, 'GPU')}{name}" if count else "The engine wanted a GPU"
    return Finding(
        code="cpu_fallback",
        message=f"{lead}, but the model runs on the CPU: {reason}.",
        remedy=remedy,
        evidence=known(
            gpus=count or None,
            gpu_devices=runtime.gpu_devices,
            gpu_layers=0,
            n_layers=runtime.n_layers,
        ),
    )


def sampler_override(case: Case) -> Finding | None:
    generation, settings = case.generation, case.generation.settings
    if settings.temperature is None or settings.temperature > 0 or generation.prob_kind != "raw":
        return None
    # Each of these also overrules the model, and is meant to. Tools bring a grammar with them.
    if settings.grammar or settings.logit_bias or settings.ignore_eos or settings.tools:
        return None
    penalties = {
        name: value
        for name, neutral in _NEUTRAL.items()
        if (value := getattr(settings, name)) not in (None, neutral)
    }
    displaced = [
        (token, token.prob)
        for token in generation.tokens
        if token.top and token.top[0].prob >= SURE and token.prob is not None and token.prob < 0.5
    ]
    if not penalties or not displaced:
        return None
    (token, prob), names = displaced[0], case.controls
    wanted = token.top[0]
    active = " and ".join(f"{getattr(names, name)} {value:g}" for name, value in penalties.items())
    off = " and ".join(f"{getattr(names, name)} to {_NEUTRAL[name]}" for name in penalties)
    return Finding(
        code="sampler_override",
        token_index=token.index,
        message=f"At temperature 0, {active} displaced {counted(len(displaced), 'token')} that the "
        f"model was sure of. The first had {wanted.prob:.1%} and lost to one with {prob:.1%}.",
        remedy=f"Set {off}. Code, JSON and quotations have to repeat tokens.",
        evidence=known(
            displaced=len(displaced), wanted_prob=wanted.prob, chosen_prob=prob, **penalties
        ),
        excerpt=f"{wanted.text} → {token.text}" if wanted.text and token.text else None,
    )
