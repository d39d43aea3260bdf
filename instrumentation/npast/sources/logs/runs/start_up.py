"""The model and the machine, from what llama.cpp prints as it starts, in any program."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from npast.record import Engine, Runtime, model_name
from npast.sources.logs.runs.memory import Memory, total_bytes
from npast.sources.logs.runs.patterns import Patterns

_START = re.compile(
    r"(?:main: |\w+_info: )?build(?: =|:)? (?P<build>\d{1,6}) \((?P<commit>\w{1,40})\)"
    r"|Welcome to KoboldCpp - Version (?P<version>[\w.]{1,40})"
    r"|(?:\w+: )?(?:log_info|common_params_print_info): verbosity|Log start",
    re.ASCII,
)
_MAX_NAMES = 4096
_GPU = r"(?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)"
_GPU_BACK_ENDS = {"CUDA", "ROCm", "HIP", "Vulkan", "SYCL", "Metal", "MTL", "MUSA", "OpenCL", "CANN"}
_SETTINGS = {
    "n_ctx": "--ctx-size",
    "n_batch": "--batch-size",
    "n_ubatch": "--ubatch-size",
    "n_seq_max": "--parallel",
}


class StartUp:
    """What is known of one loaded model."""

    def __init__(self) -> None:
        self.engine: Engine | None = None
        self.model: str | None = None
        self.file: str | None = None
        self.facts = Runtime()
        self.settings: dict[str, str] = {}  # As the engine reports them, by llama-server's flags.
        self.gpus: dict[str, str] = {}  # By their number.
        self.back_ends: set[str] = set()
        self.memory = Memory()
        self.ram = 0  # The machine's, in bytes.
        self.special: dict[int, str] = {}  # The texts of control tokens, by id.
        self.loading_draft = False  # The lines now describe another model than the one served.

    @property
    def runtime(self) -> Runtime:
        offload = self.memory.offload(self.facts.gpu_layers, self.facts.n_layers)
        if self.gpus:  # One back end may fail where another works.
            gpus = tuple(self.gpus.values())
            runtime = replace(self.facts, gpus=gpus, gpu_build=True, gpu_missed=None)
            if self._has_only_the_cpu():
                return replace(runtime, gpu_layers=0, gpu_devices=0)
            return replace(runtime, offload=offload)
        if self.facts.gpu_missed:  # Some builds say that they offloaded the layers all the same.
            return replace(self.facts, gpu_layers=0, gpu_devices=0)
        return replace(self.facts, offload=offload)

    def _has_only_the_cpu(self) -> bool:
        """Whether Ollama was free to use its GPU, and the runner loaded no back end for one."""
        only_cpu = "CPU" in self.back_ends and not self.back_ends & _GPU_BACK_ENDS
        wanted = self.memory.set_by == "--fit" or self.settings.get("--n-gpu-layers", "0") != "0"
        return only_cpu and wanted and self.memory.uses_a_gpu is False

    def name_model(self, path: str) -> None:
        self.model, self.file = model_name(path), path[:1024]

    def _name(self, name: str) -> None:
        if (self.model or "sha256").rpartition("\\")[2].startswith("sha256"):  # Ollama's files.
            self.model = name

    def _number(self, name: str, value: str) -> None:
        setattr(self.facts, "n_ctx" if name.endswith("seq") else name, int(value))

    def _contexts(self, n_ctx: str, trained: str) -> None:
        self.facts.n_ctx_train = int(trained)
        self.settings.setdefault("--ctx-size", n_ctx)

    def _setting(self, name: str, value: str) -> None:
        self.settings[_SETTINGS[name]] = value

    def _threads(self, threads: str, cores: str) -> None:
        self.facts.threads, self.facts.cores = int(threads), int(cores)

    def offload(self, gpu_layers: str, n_layers: str) -> None:
        self.facts.gpu_layers, self.facts.n_layers = int(gpu_layers), int(n_layers)

    def _offloaded(self, gpu_layers: str, n_layers: str) -> None:
        self.offload(gpu_layers, n_layers)
        self._loading_weights()

    def _loading_weights(self) -> None:
        self.memory.sizes.clear()  # They follow this line, also in each trial of --fit.

    def _weights(self, buffer: str, size: str) -> None:
        self.memory.add("weights", buffer, total_bytes(size))

    def _cache(self, buffer: str, size: str) -> None:
        self.memory.add("cache", buffer, total_bytes(size))

    def _compute(self, buffer: str, size: str) -> None:
        if "_Host" not in buffer:  # That is a small second one, beside the CPU's.
            self.memory.add("compute", buffer, total_bytes(size))

    def _file(self, size: str) -> None:
        self.memory.file = total_bytes(size)

    def _projected(self, needed: str, free: str) -> None:
        self.memory.projected, self.memory.free = total_bytes(needed), total_bytes(free)

    def _projected_on_host(self, needed: str, ram: str) -> None:
        self.memory.host, self.ram = total_bytes(needed), total_bytes(ram)

    def _ram(self, size: str) -> None:
        self.ram = total_bytes(size)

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

    def _gpu_with_room(self, number: str, name: str, free: str) -> None:
        self._gpu(number, name)
        self.memory.free_by_gpu[number or "0"] = total_bytes(free.rpartition("- ")[2])

    def _cpu_build(self) -> None:
        self.facts.gpu_missed, self.facts.gpu_build = True, False

    def back_end_failed(self) -> None:
        self.facts.gpu_missed = self.facts.gpu_build = True

    def _no_gpu(self) -> None:
        self.facts.gpu_missed = True


def start_of_program(text: str) -> tuple[bool, str | None, Engine | None]:
    """Whether this is the first line of a run, and the version and engine that it names."""
    if not (found := _START.match(text)):
        return False, None, None
    if found["version"]:
        return True, found["version"], "koboldcpp"
    return True, f"b{found['build']}-{found['commit']}" if found["build"] else None, None


_OFFLOAD = "partial_offload cpu_fallback"
_BUFFER = r" +(\S{1,99}) "
# For each kind of line: what takes its values, and the findings that it can be evidence for.
FACTS: Patterns[tuple[Callable[..., None], str]] = Patterns(
    {
        r"llama_model_loader: loaded meta data .*? from (.+?) \(version": (StartUp.name_model, ""),
        r"llama\.cpp: loading model from (.+\S)": (StartUp.name_model, ""),
        r"\w++: (n_ctx_train|n_vocab|n_ctx_seq|n_ctx_per_seq) += (\d{1,9})\b": (
            StartUp._number,
            "",
        ),
        r"llama_context: n_ctx_(?:per_)?seq \((\d{1,9})\) . n_ctx_train \((\d{1,9})\)": (
            StartUp._contexts,
            "",
        ),
        r"llama_\w++: (n_ctx|n_batch|n_ubatch|n_seq_max) += (\d{1,9})\b": (StartUp._setting, ""),
        r"system_info: n_threads = (\d{1,5})(?: \(n_threads_batch = \d+\))? / ([1-9]\d{0,4})": (
            StartUp._threads,
            "cpu_starved",
        ),
        r"\w++: offloaded (\d{1,9})/(\d{1,9}) layers to GPU": (StartUp._offloaded, _OFFLOAD),
        r"\w*load_tensors: loading model tensors": (StartUp._loading_weights, ""),
        r"\w++: (BOS|EOS|EOT|EOM|EOG|control) token(?: +=|:) +(\d{1,9}) '(.*)'": (
            StartUp._token,
            "",
        ),
        r"llama_model_loader: .*? tokenizer\.ggml\.add_bos_token bool += (true|false)": (
            StartUp._bos,
            "",
        ),
        r"(?:n_ctx: \d+, )?add_bos: ([01])\b": (StartUp._bos, ""),
        r"Device (\d\d?): ([^,]+), (?:compute capability|gfx)": (StartUp._gpu, "cpu_fallback"),
        r"ggml_vulkan: (\d\d?) = ([^|(]+)": (StartUp._gpu, "cpu_fallback"),
        rf"- {_GPU}(\d{{0,2}}) *: (.+?) \(\d+ MiB(.*)": (StartUp._gpu_with_room, _OFFLOAD),
        r"- CPU *: .*?\((\d+ MiB), \d+ MiB free\)": (StartUp._ram, "paging"),
        rf"\w++: using device {_GPU}(\d{{0,2}}) \((.+?)\) (.*)": (StartUp._gpu_with_room, _OFFLOAD),
        rf"\w*load_tensors:{_BUFFER}(?:model )?buffer size = (.{{1,30}})": (
            StartUp._weights,
            "paging",
        ),
        rf"llama_(?:kv_cache|memory)\w*:{_BUFFER}(?:KV|RS) buffer size = (.{{1,30}})": (
            StartUp._cache,
            "paging",
        ),
        rf"\w++:{_BUFFER}compute buffer size = (.{{1,30}})": (StartUp._compute, ""),
        r"(?:print_info: file|llm_load_print_meta: model) size += (.{1,30})": (StartUp._file, ""),
        r"\w++: projected to use (\d+ MiB) of device memory vs\. (\d+ MiB)": (
            StartUp._projected,
            "partial_offload",
        ),
        r"\w++: projected to use (\d+ MiB) of host memory vs\. (\d+ MiB) of total": (
            StartUp._projected_on_host,
            "paging",
        ),
        r"\w+_fit_impl: +- .{1,200}?: +\d+ layers(?: \( *(\d{1,9}) overflowing\))?,": (
            StartUp._fitted,
            "partial_offload",
        ),
        r"\w++: failed to fit params .{0,40}: n_gpu_layers already set": (
            StartUp._layers_asked,
            "partial_offload",
        ),
        r"\w+_fit_impl: .{0,99}, no changes needed": (StartUp._layers_asked, ""),
        r"warning: (?:not compiled with|llama.cpp was compiled without) GPU": (
            StartUp._cpu_build,
            "cpu_fallback",
        ),
        r"ggml_\w++: failed to initialize (?:CUDA|ROCm|MUSA)|ggml_vulkan: No devices found": (
            StartUp.back_end_failed,
            "cpu_fallback",
        ),
        r"warning: no usable GPU found": (StartUp._no_gpu, "cpu_fallback"),
        r"(?:print_info|llm_load_print_meta): general\.name += (?!n/a)(.{0,99}\S)": (
            StartUp._name,
            "",
        ),
    }
)
