"""The model and the machine, from what llama.cpp prints as it starts, in any program."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from npast.pipeline.analyst import Analyst
from npast.record import Engine, Runtime, model_name
from npast.sources.logs.lines import valid_text
from npast.sources.logs.memory import Memory, total_bytes

_START = re.compile(
    r"(?:main: |\w+_info: )?build(?: =|:)? (?P<build>\d{1,6}) \((?P<commit>\w{1,40})\)"
    r"|Welcome to KoboldCpp - Version (?P<version>[\w.]{1,40})"
    r"|log_info: verbosity|Log start",
    re.ASCII,
)
_MAX_NAMES = 4096


class StartUp:
    """What is known of one loaded model."""

    def __init__(self) -> None:
        self.engine: Engine | None = None
        self.model: str | None = None
        self.facts = Runtime()
        self.gpus: dict[str, str] = {}  # By their number.
        self.memory = Memory()
        self.special: dict[int, str] = {}  # The texts of control tokens, by id.
        self.loading_draft = False  # The lines now describe another model than the one served.
        self.used_by: str | None = None  # The name of the format whose requests it describes.
        self.analyst = Analyst()  # It knows what the cache held.

    def restarted(self, version: str | None, engine: Engine | None) -> "StartUp":
        """Begin anew at the first line of a run, keeping the GPUs that were listed before it."""
        start_up = StartUp()
        if not self.used_by:
            start_up.gpus, facts = self.gpus, self.facts
            start_up.facts = Runtime(gpu_missed=facts.gpu_missed, gpu_build=facts.gpu_build)
            version = version or facts.version
        start_up.facts.version, start_up.engine = version, engine
        return start_up

    @property
    def runtime(self) -> Runtime:
        offload = self.memory.offload(self.facts.gpu_layers, self.facts.n_layers)
        if self.gpus:  # One back end may fail where another works.
            gpus = tuple(self.gpus.values())
            return replace(self.facts, gpus=gpus, gpu_build=True, gpu_missed=None, offload=offload)
        if self.facts.gpu_missed:  # Some builds say that they offloaded the layers all the same.
            return replace(self.facts, gpu_layers=0, gpu_devices=0)
        return replace(self.facts, offload=offload)

    def read(self, text: str, fact: int) -> None:
        """Take what a line says. `fact` is from `fact_in`."""
        pattern, take = _FACTS[fact]
        values = pattern.match(text, 0, 4096)
        if values and not self.loading_draft:
            take(self, *map(valid_text, values.groups("")))

    def name_model(self, path: str) -> None:
        self.model = model_name(valid_text(path))

    def _name(self, name: str) -> None:
        if (self.model or "sha256").rpartition("\\")[2].startswith("sha256"):  # Ollama's files.
            self.model = name

    def _number(self, name: str, value: str) -> None:
        setattr(self.facts, "n_ctx" if name.endswith("seq") else name, int(value))

    def offload(self, gpu_layers: str, n_layers: str) -> None:
        self.facts.gpu_layers, self.facts.n_layers = int(gpu_layers), int(n_layers)

    def _offloaded(self, gpu_layers: str, n_layers: str) -> None:
        self.offload(gpu_layers, n_layers)
        self.memory.buffers.clear()  # They follow this line, also in each trial of --fit.

    def _weights(self, buffer: str, size: str) -> None:
        self.memory.add_weights(buffer, total_bytes(size))

    def _cache(self, size: str) -> None:
        self.memory.buffers["cache"] += total_bytes(size)

    def _file(self, size: str) -> None:
        self.memory.file = total_bytes(size)

    def _projected(self, needed: str, free: str) -> None:
        self.memory.projected, self.memory.free = total_bytes(needed), total_bytes(free)

    def _fitted(self, overflowing: str) -> None:
        self.memory.set_by, self.memory.needed = "--fit", self.memory.projected
        self.memory.overflows |= int(overflowing or 0) > 0

    def _layers_asked(self) -> None:
        self.memory.set_by = "--n-gpu-layers"

    def _token(self, kind: str, token_id: str, text: str) -> None:
        if kind == "BOS":
            self.facts.bos_id = int(token_id)
        if len(self.special) < _MAX_NAMES:
            self.special[int(token_id)] = text

    def _bos(self, value: str) -> None:
        self.facts.add_bos = value in ("true", "1")

    def _gpu(self, number: str, name: str) -> None:
        self.gpus[number or "0"] = name.strip()

    def _gpu_in_use(self, number: str, name: str, rest: str) -> None:
        self._gpu(number, name)
        self.memory.free_by_gpu[number] = total_bytes(rest.rpartition("- ")[2])

    def _cpu_build(self) -> None:
        self.facts.gpu_missed, self.facts.gpu_build = True, False

    def _back_end_failed(self) -> None:
        self.facts.gpu_missed = self.facts.gpu_build = True

    def _no_gpu(self) -> None:
        self.facts.gpu_missed = True


def fact_in(text: str) -> int | None:
    """Find which of the patterns below a line fits, if any."""
    found = _FACT.match(text, 0, 4096)
    return int(str(found.lastgroup)[1:]) if found else None


def start_of_program(text: str) -> tuple[bool, str | None, Engine | None]:
    """Whether this is the first line of a run, and the version and engine that it names."""
    if not (found := _START.match(text)):
        return False, None, None
    if found["version"]:
        return True, found["version"], "koboldcpp"
    return True, f"b{found['build']}-{found['commit']}" if found["build"] else None, None


_PATTERNS: dict[str, Callable[..., None]] = {
    r"llama_model_loader: loaded meta data .*? from (.+?) \(version": StartUp.name_model,
    r"llama\.cpp: loading model from (.+\S)": StartUp.name_model,
    r"\w++: (n_ctx_train|n_vocab|n_ctx_seq|n_ctx_per_seq) += (\d{1,9})\b": StartUp._number,
    r"llama_context: n_ctx_(?:per_)?seq \(\d+\) . (n_ctx_train) \((\d{1,9})\)": StartUp._number,
    r"\w++: offloaded (\d{1,9})/(\d{1,9}) layers to GPU": StartUp._offloaded,
    r"\w++: (BOS|EOS|EOT|EOM|EOG|control) token(?: +=|:) +(\d{1,9}) '(.*)'": StartUp._token,
    r"llama_model_loader: .*? tokenizer\.ggml\.add_bos_token bool += (true|false)": StartUp._bos,
    r"(?:n_ctx: \d+, )?add_bos: ([01])\b": StartUp._bos,
    r"Device (\d\d?): ([^,]+), (?:compute capability|gfx)": StartUp._gpu,
    r"ggml_vulkan: (\d\d?) = ([^|(]+)": StartUp._gpu,
    r"- (?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)(\d{0,2}) *: (.+?) \(\d+ MiB": StartUp._gpu,
    r"\w++: using device (?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)(\d{0,2}) \((.+?)\) (.*)": (
        StartUp._gpu_in_use
    ),
    r"\w*load_tensors: +(\S{1,99}) (?:model )?buffer size = (.{1,30})": StartUp._weights,
    r"llama_kv_cache\w*: +\S{1,99} KV buffer size = (.{1,30})": StartUp._cache,
    r"(?:print_info: file|llm_load_print_meta: model) size += (.{1,30})": StartUp._file,
    r"\w++: projected to use (\d+ MiB) of device memory vs\. (\d+ MiB)": StartUp._projected,
    r"\w+_fit_impl: +- .{1,200}?: +\d+ layers(?: \( *(\d{1,9}) overflowing\))?,": StartUp._fitted,
    r"\w++: failed to fit params .{0,40}: n_gpu_layers already set": StartUp._layers_asked,
    r"\w+_fit_impl: .{0,99}, no changes needed": StartUp._layers_asked,
    r"warning: (?:not compiled with|llama.cpp was compiled without) GPU": StartUp._cpu_build,
    r"ggml_\w++: failed to initialize (?:CUDA|ROCm|MUSA)": StartUp._back_end_failed,
    r"ggml_vulkan: No devices found": StartUp._back_end_failed,
    r"warning: no usable GPU found": StartUp._no_gpu,
    r"(?:print_info|llm_load_print_meta): general\.name += (?!n/a)(.{0,99}\S)": StartUp._name,
}
_FACTS = [(re.compile(pattern, re.ASCII), take) for pattern, take in _PATTERNS.items()]
# One pass finds which pattern fits: most lines fit none.
_FACT = re.compile(
    "|".join(f"(?P<_{n}>{pattern})" for n, pattern in enumerate(_PATTERNS)), re.ASCII
)
