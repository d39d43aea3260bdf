"""What Ollama's scheduler and runners say of the models that they load."""

import re

from npast.protocol.commands import engine_variables, settings_in
from npast.protocol.json_access import string
from npast.record import HOST, BufferKind
from npast.sources.logs.json_values import fields_in
from npast.sources.logs.lines import Line, unix_ns, valid_text
from npast.sources.logs.runs import exits
from npast.sources.logs.runs.clues import phrase_in
from npast.sources.logs.runs.draft import RunDraft
from npast.sources.logs.runs.lives import Lives
from npast.sources.logs.runs.memory import Memory, total_bytes

MESSAGE = re.compile(r'time=(\S+) level=\w+ source=(\w+)\.go:\d+ msg=("[^"]*+"|\S*)', re.ASCII)
_REQUESTED = re.compile(r"\brequested=(-?)\d", re.ASCII)
_PLANNED = re.compile(r"layers\.model=(\d{1,9}) layers\.offload=([1-9]\d{0,8}) ", re.ASCII)
_OFFLOADED = re.compile(r"offloaded (\d{1,9})/(\d{1,9}) layers", re.ASCII)
_SIZE = re.compile(r"(?:KvSize:|--ctx-size | -c )(\d{1,9}) ", re.ASCII)
_PARALLEL = re.compile(r"(?:Parallel:|--parallel | -np )([1-9]\d{0,3})\b", re.ASCII)
_LOAD_REQUEST = re.compile(r"\b(Parallel|BatchSize|KvSize|NumThreads):(\d{1,9})", re.ASCII)
_FLAGS = {
    "Parallel": "--parallel",
    "BatchSize": "--batch-size",
    "KvSize": "--ctx-size",
    "NumThreads": "--threads",
}
_STARTED = re.compile(r"llama[ -](?:runner|server) started in (\d{1,6}\.\d+) seconds", re.ASCII)
_VARIABLE = re.compile(r"\b([A-Z][A-Z_]{1,60}):([^\s\[\]]*)")
_BUFFERS: dict[str, BufferKind] = {
    "model weights": "weights",
    "kv cache": "cache",
    "compute graph": "compute",
}
_STARTING = ("starting llama server", "starting runner", "starting llama-server")
_NO_DRIVER = ("cuda driver library init failure", "cuda driver library failed", "amdgpu is not sup")
_LOAD_ERRORS = (
    *("error loading llama server", "NewLlamaServer failed"),
    *("failed to create server", "Load failed", "model request too large for system"),
)
_DEATHS = re.compile(
    r"llama[ -](?:runner|server) (?:terminated|process no longer running)"
    r"|post predict|llama-server (?:chat|completion) error"
)


class OllamaLines:
    def __init__(self, lives: Lives) -> None:
        self._lives = lives
        self._version: str | None = None

    def read(self, line: Line, found: re.Match[str]) -> None:
        message, rest = found[3].strip('"'), line.text[found.end() : found.end() + 4096]
        is_debug, lives = "level=DEBUG" in found[0], self._lives
        if line.time_ns is None:
            line.at(unix_ns(found[1]))
        if message == "server config":
            lives.restart(line.process)
            variables = dict(_VARIABLE.findall(valid_text(rest)))
            self._loading(line).variables = engine_variables(variables)
        elif version := re.match(r"Listening on \S+ \(version ([\w.-]{1,40})\)", message):
            self._version = version[1]
        elif message in _STARTING:
            self._starting(line, string(fields_in(rest).get("cmd")) or "")
        elif started := _STARTED.match(message):
            run = lives.current(line.process)
            run.seen(_brief(line), "" if run.is_ready else "model_thrash")
            run.ready(line, float(started[1]) * 1000)
            run.used_ms = lives.now_ms
        elif message == "loaded runners" and rest.split() == ["count=1"]:
            for other in lives.beside(lives.current(line.process)):
                other.vanished(line.time_ns)
                lives.close(other)
        elif "evicting" in message:
            self._loading(line).seen(_brief(line), "model_thrash")
        elif message.startswith("client connection closed before"):
            (run := lives.current(line.process)).stopping()
            run.vanished(line.time_ns)
        elif message in _LOAD_ERRORS or (_DEATHS.match(message) and not is_debug):
            self._failed(line, message, rest)
        elif not (message in _BUFFERS and is_debug):  # Those are layouts that it only tries.
            self._start_up(line, message, rest)

    def _loading(self, line: Line) -> RunDraft:
        self._lives.current(line.process).launcher = "ollama"
        run = self._lives.loading(line)
        run.start_up.engine, run.version = "ollama", self._version
        return run

    def _starting(self, line: Line, command: str) -> None:
        if not (model := re.search(r" --model (.+?)(?= --?[a-z]|$)", command)):
            return  # It only looks for GPUs.
        run = self._loading(line)
        if run.words:
            self._lives.next(line.process)
            run = self._loading(line)
        run.start_up.file = model[1][:1024]
        run.start_ns = run.began_ms = None  # Earlier lines may be of Ollama's own start.
        run.seen(line)
        words = *command[: model.start(1)].split(), model[1], *command[model.end() :].split()
        run.add_words(*words)
        run.start_up.settings |= settings_in(run.words)
        _context(run, command + " ")
        self._lives.launched(run)

    def _failed(self, line: Line, message: str, rest: str) -> None:
        lives, fields = self._lives, fields_in(rest)
        error = string(fields.get("error") or fields.get("string")) or ""
        if "context canceled" in error or "evicting" in error or "fully on GPU" in error:
            return
        run = lives.troubled(line)
        port = re.search(r"127\.0\.0\.1:(\d{1,5})/", error)
        if named := port and next((one for one in lives if one.port == int(port[1])), None):
            lives.blame(named)
            run = named
        elif message in _LOAD_ERRORS and run.is_ready and not run.clues:
            run = self._loading(line)
        if run.is_stopping:
            return
        run.launcher, run.last_line = "ollama", line.number
        shown = _brief(line).text
        if message.endswith("too large for system"):
            crash = run.clues.crash
            crash.fault, crash.device, crash.asked_bytes = (
                "allocation",
                HOST,
                _size(rest, "requested"),
            )
            crash.free_bytes = _size(rest, "available") or _size(rest, "free")
        elif clue := phrase_in(error):
            run.clues.take(clue._replace(shown=shown), line)
        run.clues.note(shown, line)
        run.exited(exits.in_go_error(error), line.time_ns)

    def _start_up(self, line: Line, message: str, rest: str) -> None:
        layers, loads = _OFFLOADED.match(message), message == "load" and _SIZE.search(rest)
        names_model = not message and "architecture=" in rest
        plans = message.startswith(("offload", "loading model")) and _REQUESTED.search(rest)
        lists = message in ("inference compute", "system memory", "gpu memory", *_BUFFERS)
        if not (layers or loads or names_model or plans or lists or message.startswith(_NO_DRIVER)):
            return
        fields, run, codes = fields_in(rest), self._loading(line), ""
        start_up = run.start_up
        if message == "inference compute" and fields.get("library") != "cpu":
            name = string(fields.get("description")) or string(fields.get("name")) or "GPU"
            start_up.gpus[str(min(len(start_up.gpus), 99))] = name
        elif message.startswith(_NO_DRIVER):
            start_up.back_end_failed()
            codes = "cpu_fallback"
        elif message == "system memory":
            start_up.ram, codes = _size(rest, "total") or 0, "paging"
        elif message == "gpu memory":
            free_by_gpu = start_up.memory.free_by_gpu
            free_by_gpu[str(min(len(free_by_gpu), 99))] = _size(rest, "available") or 0
        elif layers:
            if layers[1] == "0" and start_up.facts.gpu_layers:  # The runner did not find the GPU.
                start_up.facts.gpu_devices = 0
            start_up.offload(layers[1], layers[2])
            codes = "partial_offload cpu_fallback"
        elif plans:
            _plan(run, rest, by_itself=bool(plans[1]))
            codes = "partial_offload cpu_fallback paging" if message.startswith("offload") else ""
        elif kind := _BUFFERS.get(message):
            buffer = string(
                fields.get("device") or fields.get("buffer") or fields.get("buffer_type")
            )
            start_up.memory.add(kind, buffer or HOST, _size(rest, "size") or 0)
            codes = "paging"
        elif loads:
            start_up.settings |= {_FLAGS[name]: n for name, n in _LOAD_REQUEST.findall(rest)}
            _context(run, rest)
        elif names_model:
            start_up.model = string(fields.get("name")) or None
        run.seen(_brief(line), codes)


def _brief(line: Line) -> Line:
    return line.with_text(line.text[line.text.index("msg=") :], "")


def _context(run: RunDraft, text: str) -> None:
    if size := _SIZE.search(text):
        slots = _PARALLEL.search(text)
        run.start_up.facts.n_ctx = int(size[1]) // (int(slots[1]) if slots else 1)


def _plan(run: RunDraft, rest: str, by_itself: bool) -> None:
    """Read the line with which Ollama begins to load a model. Older ones have its estimate."""
    start_up, free_by_gpu = run.start_up, run.start_up.memory.free_by_gpu
    memory = start_up.memory = Memory()
    memory.set_by, memory.free_by_gpu = "--fit" if by_itself else "--n-gpu-layers", free_by_gpu
    memory.needed = _size(rest, "memory.required.full") or 0
    memory.free = _size(rest, "memory.available") or 0
    memory.cache = _size(rest, "memory.required.kv") or 0
    memory.host = memory.needed if "library=cpu" in rest else 0
    start_up.facts.gpu_layers = start_up.facts.gpu_devices = None
    if by_itself and (planned := _PLANNED.search(rest)):  # Some runners do not say what they did.
        start_up.offload(planned[2], planned[1])


def _size(rest: str, name: str) -> int | None:
    return total_bytes(rest.partition(f' {name}="')[2].partition('"')[0]) or None
