"""What a request asked for, and what it ran on."""

from pathlib import PureWindowsPath
from typing import Literal

from msgspec import Struct

from npast.record.safe import Safe

# The settings that keep a part of a model on the CPU, by llama-server's names. With "--fit", the
# engine itself chose what had room on the GPU, as Ollama does by default.
OffloadSetting = Literal["--fit", "--n-gpu-layers", "--cpu-moe", "--n-cpu-moe", "--override-tensor"]


class Settings(Struct, kw_only=True, omit_defaults=True):
    """The sampling settings in effect. A closed list, so that no credential can slip in."""

    max_tokens: Safe[int | None] = None  # Absent when unlimited. At 0, llama-server samples one.
    temperature: Safe[float | None] = None
    dynatemp_range: Safe[float | None] = None
    dynatemp_exponent: Safe[float | None] = None
    top_k: Safe[int | None] = None
    top_p: Safe[float | None] = None
    min_p: Safe[float | None] = None
    typical_p: Safe[float | None] = None
    top_n_sigma: Safe[float | None] = None
    xtc_probability: Safe[float | None] = None
    xtc_threshold: Safe[float | None] = None
    adaptive_target: Safe[float | None] = None
    adaptive_decay: Safe[float | None] = None
    min_keep: Safe[int | None] = None
    repeat_penalty: Safe[float | None] = None
    repeat_last_n: Safe[int | None] = None
    frequency_penalty: Safe[float | None] = None
    presence_penalty: Safe[float | None] = None
    dry_multiplier: Safe[float | None] = None
    dry_base: Safe[float | None] = None
    dry_allowed_length: Safe[int | None] = None
    dry_penalty_last_n: Safe[int | None] = None
    dry_sequence_breakers: tuple[str, ...] | None = None
    mirostat: Safe[int | None] = None
    mirostat_tau: Safe[float | None] = None
    mirostat_eta: Safe[float | None] = None
    samplers: Safe[tuple[str, ...] | None] = None  # In order, by llama.cpp's names.
    seed: Safe[int | None] = None  # The one that was drawn, if none was asked for.
    choices: Safe[int | None] = None  # How many answers the request asked for, if several.
    n_keep: Safe[int | None] = None
    n_discard: Safe[int | None] = None
    lora: Safe[tuple[str, ...] | None] = None  # "id:scale" of each adapter in use.
    stream: Safe[bool | None] = None
    ignore_eos: Safe[bool | None] = None
    grammar: Safe[bool | None] = None  # Whether a grammar or a schema constrained the output.
    logit_bias: Safe[bool | None] = None  # Whether a bias or a logits processor changed the logits.
    # For comparing two requests. They are content, since a guess can be checked against them.
    grammar_digest: str | None = None
    logit_bias_digest: str | None = None
    tools: Safe[bool | None] = None
    tool_choice: Safe[str | None] = None  # "named" stands for any one tool.
    stop: tuple[str, ...] = ()


class Offload(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """How a model is divided, if a GPU has some of it and the CPU more than its embeddings."""

    set_by: Safe[OffloadSetting | None] = None
    cpu_bytes: Safe[int | None] = None  # Weights. Ollama's `/api/ps` counts the cache too.
    gpu_bytes: Safe[int | None] = None
    cache_bytes: Safe[int | None] = None  # Keys and values, on all devices.
    needed_bytes: Safe[int | None] = None  # The least that the GPUs would need to hold it all,
    free_bytes: Safe[int | None] = None  # and what they had free for that.


class Runtime(Struct, kw_only=True, omit_defaults=True):
    """The loaded model and where it runs."""

    version: Safe[str | None] = None  # The engine's build.
    quantisation: Safe[str | None] = None  # Such as "Q4_K_M".
    fingerprint: Safe[str | None] = None  # A digest of the model file's size and a few parts.
    cache_type: Safe[str | None] = None  # Of keys and values: "f16", or "q8_0/q4_0" if they differ.
    n_ctx: Safe[int | None] = None  # Of one slot.
    n_ctx_train: Safe[int | None] = None
    n_slots: Safe[int | None] = None
    # Only a plain one can go back to any place in its cache. A hybrid counts as recurrent.
    attention: Safe[Literal["plain", "sliding_window", "recurrent"] | None] = None
    n_vocab: Safe[int | None] = None
    n_layers: Safe[int | None] = None  # As llama.cpp counts for offload: the output layer too.
    gpu_layers: Safe[int | None] = None  # On this machine's GPUs.
    rpc_layers: Safe[int | None] = None  # On other machines. Absent if none.
    offload: Safe[Offload | None] = None
    gpu_build: Safe[bool | None] = None  # Whether the engine has a GPU back end, working or not.
    gpu_devices: Safe[int | None] = None  # How many GPUs the engine found.
    gpus_excluded: Safe[bool | None] = None  # The model was told to use none of them.
    gpu_missed: Safe[bool | None] = None  # The engine said that it wanted one and got none.
    gpus: Safe[tuple[str, ...]] = ()  # Names of the GPUs in the engine's machine.
    threads: Safe[int | None] = None  # How many the engine computes with.
    cores: Safe[int | None] = None  # How many logical cores it may run on.
    cpu_quota: Safe[float | None] = None  # Its cgroup's limit, in cores.
    bos_id: int | None = None
    add_bos: Safe[bool | None] = None  # Whether the model wants BOS first.


class LoadedModel(Struct, kw_only=True):
    """A record of its own, which says that a server has loaded a model, before any request."""

    name: Safe[str]


def model_name(path: str) -> str:
    """A file's name without its folder or suffix. An alias, such as `owner/name`, stays whole."""
    if path.endswith((".gguf", ".bin")) or path.startswith("/"):
        path = PureWindowsPath(path).name.removesuffix(".gguf")
    return path.encode(errors="backslashreplace").decode()
