"""The model and the machine, from what llama.cpp prints as it starts, in any program."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from npast.record import Runtime, model_name
from npast.sources.logs.lines import valid

_START = re.compile(
    r"(?:main: |\w+_info: )?build(?: =|:)? (?P<build>\d{1,6}) \((?P<commit>\w{1,40})\)"
    r"|Welcome to KoboldCpp - Version (?P<version>[\w.]{1,40})"
    r"|log_info: verbosity|Log start",
    re.ASCII,
)
_MAX_NAMES = 4096


class Banner:
    def __init__(self) -> None:
        self._gpus: dict[str, str] = {}  # Listed before the build, so a restart keeps them.
        self.restart(None)

    def restart(self, version: str | None) -> None:
        self.model: str | None = None
        self.special: dict[int, str] = {}  # The texts of control tokens, by id.
        self.facts = Runtime(version=version)
        self.loading_draft = False  # The lines now describe another model than the one served.

    @property
    def runtime(self) -> Runtime:
        gpus = tuple(self._gpus.values())
        return replace(self.facts, gpus=gpus, gpu_build=True if gpus else self.facts.gpu_build)

    def read(self, text: str) -> bool:
        """Take what a line says. False if it says nothing of use."""
        if not (found := _FACT.match(text, 0, 4096)):
            return False
        pattern, take = _FACTS[int(str(found.lastgroup)[1:])]
        values = pattern.match(text, 0, 4096)
        if values and not self.loading_draft:
            take(self, *map(valid, values.groups()))
        return True

    def name_model(self, path: str) -> None:
        self.model = model_name(valid(path))

    def _number(self, name: str, value: str) -> None:
        setattr(self.facts, "n_ctx" if name.endswith("seq") else name, int(value))

    def _offload(self, gpu_layers: str, n_layers: str) -> None:
        self.facts.gpu_layers, self.facts.n_layers = int(gpu_layers), int(n_layers)

    def _token(self, kind: str, token_id: str, text: str) -> None:
        if kind == "BOS":
            self.facts.bos_id = int(token_id)
        if len(self.special) < _MAX_NAMES:
            self.special[int(token_id)] = text

    def _add_bos(self, value: str) -> None:
        self.facts.add_bos = value in ("true", "1")

    def _gpu(self, number: str, name: str) -> None:
        self._gpus[number or "0"] = name.strip()

    def _no_gpu(self) -> None:
        self.facts.gpu_build = False


def start_of_program(text: str) -> tuple[bool, str | None]:
    """Whether this is the first line of a run, and the version if it names one."""
    if not (found := _START.match(text)):
        return False, None
    return True, f"b{found['build']}-{found['commit']}" if found["build"] else found["version"]


_PATTERNS: dict[str, Callable[..., None]] = {
    r"llama_model_loader: loaded meta data .*? from (.+?) \(version": Banner.name_model,
    r"llama\.cpp: loading model from (.+\S)": Banner.name_model,
    r"\w++: (n_ctx_train|n_vocab|n_ctx_seq|n_ctx_per_seq) += (\d{1,9})\b": Banner._number,
    r"llama_context: n_ctx_(?:per_)?seq \(\d+\) . (n_ctx_train) \((\d{1,9})\)": Banner._number,
    r"\w++: offloaded (\d{1,9})/(\d{1,9}) layers to GPU": Banner._offload,
    r"\w++: (BOS|EOS|EOT|EOM|EOG|control) token(?: +=|:) +(\d{1,9}) '(.*)'": Banner._token,
    r"llama_model_loader: .*? tokenizer\.ggml\.add_bos_token bool += (true|false)": Banner._add_bos,
    r"(?:n_ctx: \d+, )?add_bos: ([01])\b": Banner._add_bos,
    r"Device (\d\d?): ([^,]+), (?:compute capability|gfx)": Banner._gpu,
    r"ggml_vulkan: (\d\d?) = ([^|(]+)": Banner._gpu,
    r"- (?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)(\d{0,2}) *: (.+?) \(\d+ MiB": Banner._gpu,
    r"\w++: using device (?:CUDA|ROCm|Vulkan|SYCL|MTL|Metal)(\d{0,2}) \((.+?)\) ": Banner._gpu,
    r"warning: (?:not compiled with|llama.cpp was compiled without) GPU": Banner._no_gpu,
}
_FACTS = [(re.compile(pattern, re.ASCII), take) for pattern, take in _PATTERNS.items()]
# One pass finds which pattern fits: most lines fit none.
_FACT = re.compile(
    "|".join(f"(?P<_{n}>{pattern})" for n, pattern in enumerate(_PATTERNS)), re.ASCII
)
