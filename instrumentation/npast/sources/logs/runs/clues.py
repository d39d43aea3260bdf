"""The lines in which an engine says that something has failed.

Any of them may be mended by a retry, so they count only if no sign of life follows.
"""

import re
from typing import NamedTuple

from npast.record import HOST, BufferKind, Crash, Fault
from npast.sources.logs.lines import Line, valid_text
from npast.sources.logs.runs.memory import device_of, total_bytes
from npast.sources.logs.runs.patterns import Patterns

_MOST_LINES = 8
_LONGEST_LINE = 300
_VAGUE: tuple[Fault | None, ...] = (None, "assertion", "exception")


class Meaning(NamedTuple):
    """What a phrase says. `groups` names its pattern's groups, in order."""

    fault: Fault | None = None
    groups: str = ""
    buffer: BufferKind | None = None
    device: str | None = None
    fatal: bool = False  # The engine does not go on after it.


_PHRASES = Patterns(
    {
        r"allocating ([\d.]+ MiB) on device (\d\d?): \w+ failed": Meaning(
            "allocation", "size number"
        ),
        r"insufficient memory \(attempted to allocate +([\d.]+) MB": Meaning(
            "allocation", "mebibytes", device=HOST
        ),
        r"_gallocr_\w+: failed to allocate (\w+) buffer of size (\d{1,15})": Meaning(
            "allocation", "device bytes", "compute"
        ),
        r"failed to allocate (\w+) buffer of size (\d{1,15})": Meaning(
            "allocation", "device bytes"
        ),
        r"(?:allocate buffer of size|memory allocation of size|can't allocate) (\d{1,15})": Meaning(
            "allocation", "bytes"
        ),
        r"failed to allocate buffer, size = +([\d.]+ MiB)": Meaning("allocation", "size"),
        r"failed to allocate buffer for (?:kv|rs) cache|kv_cache_init\(\) failed": Meaning(
            "allocation", buffer="cache"
        ),
        r"unable to allocate backend buffer": Meaning("allocation", buffer="weights"),
        r"unable to allocate (\w+) buffer": Meaning("allocation", "device", "weights"),
        r"mmap failed: Cannot allocate memory": Meaning("allocation", "", "weights", HOST),
        r"failed to allocate compute (?:\w\w )?buffers": Meaning("allocation", buffer="compute"),
        r"requires more system memory \(([\d.]+ \w+)\) than is available \(([\d.]+ \w+)\)": Meaning(
            "allocation", "size free", device=HOST, fatal=True
        ),
        r"std::bad_alloc|bad allocation": Meaning("allocation", device=HOST),
        r"(?:CUDA|ROCm|MUSA) error: out of memory|CUBLAS_STATUS_ALLOC_FAILED"
        r"|CommandBufferCallbackErrorOutOfMemory": Meaning("allocation", buffer="compute"),
        r"\wMalloc failed|ErrorOutOf\w+Memory|OUT_OF_DEVICE_MEMORY|unable to allocate"
        r"|memory layout cannot be allocated": Meaning("allocation"),
        r"ErrorDeviceLost|DeviceLostError|DEVICE_LOST|device lost|context is lost|GPU Hang"
        r"|launch timed out|CallbackError(?:Timeout|Hang|ImpactingInteractivity)": Meaning(
            "device_lost"
        ),
        r"(unknown (?:model architecture|pre-tokenizer type|tokenizer|projector type): "
        r"'?[\w.+-]{1,60}'?|invalid ggml type \d+|only supports up to version \d+"
        r"|not supported by your version of Ollama)": Meaning("too_new", "detail"),
        r"(data is not within the file bounds|invalid magic|unexpectedly reached end of file"
        r"|failed to read (?:tensor \w+|key-value pairs|header|magic)"
        r"|found tensors with invalid data"
        r"|missing tensor '[\w.]{1,80}'|wrong number of tensors|has wrong shape"
        r"|key not found in model: [\w.]{1,80})": Meaning("damaged_file", "detail"),
        r"failed to open .{0,300}(No such file or directory|Permission denied)": Meaning(
            "missing_file", "detail"
        ),
        r"((?:CUDA|ROCm|MUSA) error: [\w ]{1,100}|Memory access fault by GPU)": Meaning(
            "exception", "detail", fatal=True
        ),
    },
    anywhere=True,
)
# The lines that are searched for those phrases. In the first group, the rest may quote a request.
_ERROR_LINE = re.compile(
    r"(what\(\): |srv +[\w()]+: (?:got exception|decode\(\) failed|task id = \d+, error): )"
    r"|(?!\w+: - (?:kv|type))(?:ggml|llama|llm|gguf|alloc|graph|sched|common|clip|mtmd|init)\w*: "
    r"|srv +(?:load_model|main|llama_server): |(?:CUDA|ROCm|MUSA|SYCL) error"
    r"|error(?: loading model)?: |radv/|HW Exception|Memory access fault|vk::|Error: ",
    re.ASCII,
)
_SOURCE = r"(?:\S{0,200}[/\\])?([\w-]{1,60}\.(?:c|cpp|cu|cuh|h|m):\d{1,6}): "
_WHOLE_LINES = Patterns(
    {
        rf"{_SOURCE}GGML_ASSERT\((.{{1,250}})\) failed": Meaning("assertion", "place detail"),
        rf"GGML_ASSERT: {_SOURCE}(.{{1,250}})": Meaning("assertion", "place detail"),
        rf"{_SOURCE}(\w+ error|[\w -]{{1,80}}not (?:support|implement)[\w -]{{0,80}})$": (
            Meaning("assertion", "place detail")
        ),
        r"(?:terminate called after throwing an instance of '"
        r"|libc\+\+abi: terminating .{0,30}exception of type )([\w:]{1,80})'?": Meaning(
            "exception", "detail"
        ),
        r"panic: (runtime error: [a-z ]{1,60}|unable to load model|failed to \w+ \w+)": Meaning(
            "exception", "detail"
        ),
        r"(?:srv +\w+|main): (?:exiting due to model loading error|error: unable to load model)"
        r"|ValueError: Failed to (?:load model from file|create llama_context)"
        r"|Load Text Model OK: False": Meaning(),
    }
)


class Clues:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.crash = Crash()
        self.fatal = False
        self.gpu: str | None = None  # The number of the GPU on which an allocation failed.
        self.lines: dict[str, None] = {}
        self.first_line = 0

    def __bool__(self) -> bool:
        return self.fatal or self.crash.fault is not None

    def take(self, clue: "Clue", line: Line) -> None:
        meaning, values, crash = clue.meaning, clue.values, self.crash
        self.fatal |= meaning.fatal
        self.note(clue.shown, line)
        if meaning.fault and crash.fault in _VAGUE and meaning.fault not in _VAGUE:
            crash.fault = crash.detail = None
        if crash.fault is None and meaning.fault:
            crash.fault = meaning.fault
            crash.detail = ": ".join(filter(None, map(values.get, ("place", "detail")))) or None
        if crash.fault == meaning.fault == "allocation":
            self._allocation(meaning, values)

    def note(self, text: str, line: Line) -> None:
        """Keep a line as evidence. The first ones have the cause."""
        self.first_line = self.first_line or line.number
        if len(self.lines) < _MOST_LINES:
            self.lines[as_evidence(text)] = None

    def _allocation(self, meaning: Meaning, values: dict[str, str]) -> None:
        crash = self.crash
        size = values.get("size") or f"{values.get('mebibytes')} MiB"
        asked = int(values.get("bytes") or 0) or total_bytes(size)
        device = meaning.device or (device_of(values["device"]) if "device" in values else None)
        crash.asked_bytes = crash.asked_bytes or asked or None
        crash.free_bytes = crash.free_bytes or total_bytes(values.get("free", "")) or None
        crash.buffer, crash.device = crash.buffer or meaning.buffer, crash.device or device
        self.gpu = self.gpu or values.get("number")


class Clue(NamedTuple):
    meaning: Meaning
    values: dict[str, str]
    shown: str  # As much of its line as quotes no request.


def clue_in(text: str) -> Clue | None:
    if whole := _WHOLE_LINES.find(text):
        if "terminat" in whole.text[:20] and (phrase := phrase_in(whole.text)):
            return phrase._replace(meaning=phrase.meaning._replace(fatal=True))
        meaning = whole.meaning._replace(fatal=True)
        return Clue(meaning, _named(meaning, whole.values), whole.text)
    if not (opening := _ERROR_LINE.match(text)):
        return None
    return phrase_in(text, opening[1])


def phrase_in(text: str, opening: str | None = None) -> Clue | None:
    """With an `opening`, only that and the phrase are shown of the text."""
    if not (found := _PHRASES.find(text)):
        return None
    shown = f"{opening}{found.text}" if opening else text
    return Clue(found.meaning, _named(found.meaning, found.values), shown)


def as_evidence(text: str) -> str:
    text = " ".join(valid_text(text[: 4 * _LONGEST_LINE]).split())
    return text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"


def _named(meaning: Meaning, values: list[str]) -> dict[str, str]:
    return dict(zip(meaning.groups.split(), values, strict=True))
