"""What each engine calls the settings that remedies name."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from npast.record import Change, Engine, Generation, Runtime

NO_DEVICE = (
    "Look for the back end's error where the engine starts. Check the driver and its libraries, "
    "CUDA_VISIBLE_DEVICES, a container's access to the GPU, and that the back end suits the card."
)
_ROOMY_CONTEXT = 8192
_LARGE_CACHE = 2**29  # In bytes. Half of a smaller one makes room for hardly a layer.
_OLLAMA_OPTIONS = {
    "batch_size": "num_batch",
    "ubatch_size": "num_batch",
    "n_gpu_layers": "num_gpu",
    "threads": "num_thread",
}
_OLLAMA_VARIABLES = {"ctx_size": "OLLAMA_CONTEXT_LENGTH", "parallel": "OLLAMA_NUM_PARALLEL"}


class Remedy(NamedTuple):
    text: str
    change: Change | None = None


@dataclass(frozen=True, kw_only=True)
class Controls:
    """One engine's flags and advice. The defaults are llama-server's."""

    takes: Literal["flags", "ollama"] | None = "flags"  # The form of a `Change`, if it has one.
    context: str = "--ctx-size {}"
    keep: str | None = "--keep {}"
    offload: str = "--n-gpu-layers 999"
    gpu_layers: str = "--n-gpu-layers"
    # Whether, without that setting, the engine puts as many layers on the GPU as have room.
    fits_by_itself: bool = True
    small_cache: str | None = "--cache-type-k q8_0 --cache-type-v q8_0"
    no_device: str = "--device none"
    gpu_build: str = "Use a build of llama.cpp with a GPU back end, such as CUDA or Vulkan"
    max_tokens: str = "max_tokens (n_predict on /completion, --n-predict on the server)"
    against_loops: str = "dry_multiplier 0.8 or repeat_penalty 1.1"
    repeat_penalty: str = "repeat_penalty"
    frequency_penalty: str = "frequency_penalty"
    presence_penalty: str = "presence_penalty"
    dry_multiplier: str = "dry_multiplier"
    template: str = "/v1/chat/completions, with --jinja"
    stop: str = "stop"
    plain_attention: str | None = "--flash-attn off --cache-type-k f16 --cache-type-v f16"
    cache_reuse: str | None = "--cache-reuse 256"
    rewind: str | None = (
        "--swa-full lets a sliding-window model go back, and a higher --ctx-checkpoints gives a "
        "recurrent one more places to go back to."
    )
    one_slot: str = "--parallel 1"
    slots: str | None = "--parallel {}"
    batch_size: str = "--batch-size {}"
    ubatch_size: str = "--ubatch-size {}"
    threads: str = "--threads {0} --threads-batch {0}"
    more_slots: str = (
        "Give each client a slot with --parallel and a larger --ctx-size, or raise --cache-ram, "
        "which keeps the prompts that lose their slot."
    )
    more_models: str = (
        "Keep both models loaded, with the router's --models-max or a swapper's groups, or send "
        "side requests to the same model."
    )
    keep_cache: str = (
        "Start the server without --no-cache-prompt and --sleep-idle-seconds, and see that it was "
        "not restarted and that no client goes around npast."
    )
    tool_calls: str = (
        "Use the model's own chat template (--jinja, or --chat-template-file) and a recent build; "
        "tool_choice required holds the call to a grammar."
    )

    def change(self, **settings: object) -> Change | None:
        """Put settings, which are named after llama-server's flags, into this engine's form."""
        if self.takes == "flags":
            flags = (
                (f"--{name.replace('_', '-')}", str(value)) for name, value in settings.items()
            )
            return Change(server_flags=tuple(word for flag in flags for word in flag if word))
        if self.takes is None:
            return None
        options = {_OLLAMA_OPTIONS[n]: v for n, v in settings.items() if n in _OLLAMA_OPTIONS}
        variables = {
            _OLLAMA_VARIABLES[n]: str(v) for n, v in settings.items() if n in _OLLAMA_VARIABLES
        }
        change = Change(server_env=variables, request={"options": options} if options else {})
        return change if options or variables else None

    def add_slot(self, slots: int, n_ctx: int | None) -> Remedy:
        if self.slots is None:
            return Remedy(
                "This engine answers one request at a time. For several, use llama-server."
            )
        settings, room = {"parallel": slots}, ""
        # llama-server divides its context among the slots that it is told to have.
        if n_ctx and self.context.startswith("--ctx-size"):
            settings["ctx_size"], room = slots * n_ctx, f" {self.context.format(slots * n_ctx)}"
        text = f"Add a slot with {self.slots.format(slots)}{room}, or send fewer requests at once."
        return Remedy(text, self.change(**settings))


_PYTHON = Controls(
    takes=None,
    ubatch_size="Llama(n_ubatch={})",
    threads="Llama(n_threads={0}, n_threads_batch={0})",
    context="Llama(n_ctx={})",
    slots=None,
    keep=None,
    offload="Llama(n_gpu_layers=-1)",
    gpu_layers="n_gpu_layers",
    fits_by_itself=False,
    small_cache="Llama(flash_attn=True, type_k=8, type_v=8)",
    no_device="main_gpu=-1",
    gpu_build='Reinstall llama-cpp-python with CMAKE_ARGS="-DGGML_CUDA=on" or from a GPU wheel',
    max_tokens="max_tokens",
    against_loops="repeat_penalty=1.1",
    template="create_chat_completion, with no chat_format",
    more_slots="Llama.set_cache(LlamaRAMCache()) keeps the state of several conversations.",
    more_models="Keep each Llama, and do not call its reset() between turns.",
    keep_cache="Keep the Llama, and do not call its reset() between turns.",
    tool_calls="llama-cpp-python parses a call only if tool_choice names the tool, or with a "
    "chat_format such as chatml-function-calling.",
    rewind="Llama(swa_full=True) lets a sliding-window model go back.",
    plain_attention="Llama(flash_attn=False) with no type_k or type_v",
    cache_reuse=None,
)
_SERVE = replace(
    _PYTHON,
    context="--n-ctx {}",
    more_slots="`npast serve` caches one prompt. For several clients, use llama-server.",
    keep_cache="See that the server was not restarted.",
    tool_calls="`npast serve` parses a call only if tool_choice names the tool. For an agent, use "
    "llama-server under `npast run`.",
    offload="--n-gpu-layers -1",
    gpu_layers="--n-gpu-layers",
    small_cache=None,
    against_loops="repeat_penalty 1.1",
    template="/v1/chat/completions",
    plain_attention=None,
)
_FRONT_END = Controls(
    takes=None, keep=None, plain_attention=None, cache_reuse=None, rewind=None, small_cache=None
)
_BY_ENGINE: dict[Engine | None, Controls] = {
    "llama-cpp-python": _PYTHON,
    "llama-cli": Controls(
        max_tokens="--n-predict",
        against_loops="--dry-multiplier 0.8 or --repeat-penalty 1.1",
        repeat_penalty="--repeat-penalty",
        frequency_penalty="--frequency-penalty",
        presence_penalty="--presence-penalty",
        dry_multiplier="--dry-multiplier",
        template="--conversation --jinja",
        stop="--reverse-prompt",
        cache_reuse=None,
    ),
    "koboldcpp": Controls(
        takes=None,
        context="--contextsize {}",
        ubatch_size="--blasbatchsize {}",
        threads="--threads {0} --blasthreads {0}",
        keep=None,
        offload="--usecuda (or --usevulkan) and --gpulayers 999",
        gpu_layers="--gpulayers",
        small_cache="--quantkv 1",
        gpu_build="Use a build of koboldcpp with a GPU back end",
        max_tokens="max_length",
        against_loops="dry_multiplier 0.8 or rep_pen 1.1",
        repeat_penalty="rep_pen",
        template="/v1/chat/completions",
        stop="stop_sequence",
        plain_attention="no --quantkv",
        cache_reuse=None,
    ),
    "ollama": replace(
        _FRONT_END,
        context="num_ctx {0} or OLLAMA_CONTEXT_LENGTH={0}",
        keep="num_keep {}",
        offload="num_gpu 999",
        gpu_layers="num_gpu",
        small_cache="OLLAMA_FLASH_ATTENTION=1 and OLLAMA_KV_CACHE_TYPE=q8_0",
        gpu_build="Install Ollama with its GPU libraries",
        max_tokens="num_predict",
        against_loops="repeat_penalty 1.1",
        template="the Modelfile's TEMPLATE, without raw",
        one_slot="OLLAMA_NUM_PARALLEL=1",
        slots="OLLAMA_NUM_PARALLEL={}",
        batch_size="num_batch {}",
        ubatch_size="num_batch {}",
        threads="num_thread {}",
        takes="ollama",
        more_slots="Give each client a slot with OLLAMA_NUM_PARALLEL.",
        keep_cache="Raise keep_alive, and keep num_ctx the same, so that the model stays loaded.",
        tool_calls="Use a model whose TEMPLATE has the tool format that it was trained for.",
    ),
    "lm-studio": replace(
        _FRONT_END,
        context="a Context Length of {}",
        offload="GPU Offload at its highest",
        gpu_layers="GPU Offload",
        fits_by_itself=False,
        gpu_build="Select a runtime with a GPU back end",
        max_tokens="max_tokens (Limit Response Length in the app)",
        against_loops="repeat_penalty 1.1",
        template="the model's Prompt Template",
        one_slot="Max Concurrent Predictions at 1",
    ),
    "text-generation-webui": replace(
        _FRONT_END,
        offload="--gpu-layers 999",
        gpu_layers="--gpu-layers",
        fits_by_itself=False,
        max_tokens="max_new_tokens",
        against_loops="dry_multiplier 0.8 or repetition_penalty 1.1",
        template="instruct mode",
    ),
}


def controls(generation: Generation) -> Controls:
    if generation.engine == "llama-cpp-python" and is_served(generation):
        return _SERVE
    return controls_of(generation.engine)


def controls_of(engine: Engine | None) -> Controls:
    return _BY_ENGINE.get(engine, Controls())


def is_served(generation: Generation) -> bool:
    """Whether the request came over HTTP, and not as a call in Python."""
    return (generation.route or "").startswith("/")


def larger_context(runtime: Runtime, needed: int = 0) -> int | None:
    """Choose a context with room for `needed` tokens and some to spare, if one can be larger."""
    n_ctx, trained = runtime.n_ctx, runtime.n_ctx_train
    if not n_ctx or (trained and n_ctx >= trained):
        return None
    # The next power of two, but not the whole trained size, whose cache may not fit in memory.
    size = max(_ROOMY_CONTEXT, 1 << max(needed, n_ctx).bit_length())
    return min(size, trained or 4 * max(needed, n_ctx))


def more_context(
    runtime: Runtime, names: Controls, needed: int = 0, shared: bool | None = None
) -> str:
    """Word the remedy for that. `shared` says whether the slots share one context."""
    size, trained = larger_context(runtime, needed), runtime.n_ctx_train
    room = _room_for(size, runtime, names, shared) if size else names.context.format("N")
    if trained and max(needed, runtime.n_ctx or 0) >= trained:
        shorten = f"Shorten the prompt or the answer: the model was trained for {trained} tokens."
        return f"{shorten} A request gets them all with {room}." if size else shorten
    return f"Raise the context with {room}."


def _room_for(size: int, runtime: Runtime, names: Controls, shared: bool | None = None) -> str:
    slots = runtime.n_slots or 1
    whole, divided = names.context.format(size), names.context.format(size * slots)
    if slots == 1 or shared is not None:
        return whole if shared else divided
    return (
        f"{whole} if the {slots} slots share it (without --parallel, or with --kv-unified), "
        f"else with {divided}"
    )


def less_memory(generation: Generation, names: Controls) -> str:
    """Word the ways to leave more of a GPU's memory for the weights."""
    runtime, ways = generation.runtime, []
    cache = runtime.offload.cache_bytes if runtime.offload else None
    used = (generation.prompt.count or 0) + len(generation.tokens)
    if cache is None or cache >= _LARGE_CACHE:
        if (half := (runtime.n_ctx or 0) // 2) >= max(_ROOMY_CONTEXT, used):
            frees = f", which frees {byte_size(cache // 2)}" if cache else ""
            ways.append(f"halve the context with {_room_for(half, runtime, names)}{frees}")
        if names.small_cache and "q" not in (runtime.cache_type or ""):
            ways.append(f"halve the cache with {names.small_cache}")
    ways += ["stop other programs that use the GPU", "or take a smaller quantisation or model"]
    return "; ".join(ways)


def byte_size(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def context_size(runtime: Runtime) -> str:
    """State the context's size, after a space. Empty if the size is unknown."""
    if not runtime.n_ctx:
        return ""
    whose = "A request's" if (runtime.n_slots or 1) > 1 else "The"
    trained = f", of {runtime.n_ctx_train} that the model was trained for"
    return f" {whose} context is {runtime.n_ctx} tokens{trained if runtime.n_ctx_train else ''}."
