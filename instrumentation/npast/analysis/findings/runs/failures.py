"""Why an engine did not start, or died."""

from typing import Literal, NamedTuple, get_args

from npast.analysis.findings.case import counted, known
from npast.analysis.findings.remedies import Controls, controls_of
from npast.analysis.findings.runs.room import DEFAULT_UBATCH, out_of_memory
from npast.record import Change, Crash, Finding, Run

Reason = Literal["out_of_memory", "killed", "aborted", "bad_model", "device_lost"]
FAILURE_REASONS = (*get_args(Reason), "unknown")

_OWN_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP")
_NAMED_REQUESTS = 4
_REPORT = (
    "Try the engine's newest build. If it happens again, report it to the engine's makers with "
    "the output of `npast explain --markdown` for its log."
)
_LOOK_FOR_THE_KILLER = (
    "The usual sender is the kernel's OOM killer: look for it with `journalctl -k | grep -i oom`, "
    "or as OOMKilled in `docker inspect`."
)


class _Cause(NamedTuple):
    reason: Reason | None
    message: str
    remedy: str
    change: Change | None = None


def engine_failed(run: Run) -> Finding | None:
    if (crash := run.crash) is None:
        return None
    cause = _cause(run, crash, controls_of(run.engine))
    return Finding(
        code="engine_failed",
        reason=cause.reason,
        message=cause.message + _at_work(crash),
        remedy=cause.remedy,
        change=cause.change,
        other=crash.requests[0] if crash.requests else None,
        evidence=known(
            asked_bytes=crash.asked_bytes,
            free_bytes=crash.free_bytes,
            n_ctx=run.number("--ctx-size") if crash.buffer == "cache" else None,
            exit_code=crash.exit_code,
            oom_killer=crash.oom_killer or None,
            requests=len(crash.requests) or None,
            prompt_tokens=crash.prompt_tokens,
        ),
    )


def _cause(run: Run, crash: Crash, names: Controls) -> _Cause:
    when = " while it loaded the model" if crash.loading else ""
    if crash.oom_killer:
        said = f"The kernel's OOM killer ended the engine{when}, with SIGKILL: the machine or its "
        return _Cause("killed", said + "container had no memory left.", *_less_ram(run, names))
    if crash.fault == "allocation":
        return _Cause("out_of_memory", *out_of_memory(run, crash, names))
    if crash.fault in ("too_new", "damaged_file", "missing_file"):
        return _bad_model(run, crash)
    if crash.fault == "device_lost":
        return _device_lost(run, crash, names, when)
    if crash.fault or crash.signal in _OWN_SIGNALS:
        return _aborted(run, crash, names, when)
    # Go prints a trace for every crash of its own.
    is_silent_go = "runner" in run.command[:3] and crash.exit_code is None and not crash.loading
    if crash.signal or (is_silent_go and run.capture != "log"):
        signal = crash.signal or "a signal"
        said = f"The engine was killed by {signal}{when}. Nothing shows who sent it."
        return _Cause("killed", said, f"{_LOOK_FOR_THE_KILLER} If so: {_less_ram(run, names)[0]}")
    how = "ended" if crash.exit_code is None else f"exited with code {crash.exit_code}"
    said = f"The engine {how}{when}, and none of its lines names a cause that npast knows."
    return _Cause(
        None, said, f"Read its last lines, and then its log with -v. {_LOOK_FOR_THE_KILLER}"
    )


def _less_ram(run: Run, names: Controls) -> tuple[str, Change | None]:
    """llama-server's prompt cache may grow to 8 GiB, long after a start that had room."""
    rest = "Raise the limit on memory, or use a smaller context, fewer slots or a smaller model."
    grew = run.crash and not run.crash.loading and run.settings.get("--cache-ram") != "0"
    if run.engine == "llama-server" and grew:
        lead = "--cache-ram 0 stops the prompt cache from growing in memory."
        return f"{rest} {lead}", names.change(cache_ram=0)
    return rest, None


def _bad_model(run: Run, crash: Crash) -> _Cause:
    if crash.fault == "too_new":
        build = f" ({run.runtime.version})" if run.runtime.version else ""
        engine = {"ollama": "Ollama", None: "the engine"}.get(run.engine, run.engine)
        said = f"The model is too new for this build{build}: {crash.detail}."
        return _Cause("bad_model", said, f"Upgrade {engine}. Nothing shows a fault in the file.")
    if crash.fault == "missing_file":
        said = f"The model's file cannot be opened: {crash.detail}."
        return _Cause(
            "bad_model", said, "Check its path and permissions, and a container's mounts."
        )
    detail = crash.detail or ""
    if detail.startswith(("missing tensor", "wrong number", "has wrong shape", "key not found")):
        said = f"The model's file does not hold what this build expects: {detail}."
        remedy = "Upgrade the engine. If that does not help, get another conversion of the model."
        return _Cause("bad_model", said, remedy)
    again = "with `ollama rm` and `ollama pull`" if run.engine == "ollama" else "every part of it"
    remedy = f"Download it again, {again}, and compare its size and checksum with the source's."
    return _Cause("bad_model", f"The model's file is damaged or incomplete: {detail}.", remedy)


def _device_lost(run: Run, crash: Crash, names: Controls, when: str) -> _Cause:
    if crash.prompt_tokens:
        when = f" while it processed a prompt of {crash.prompt_tokens} tokens"
    size = max((run.number("--ubatch-size") or DEFAULT_UBATCH) // 4, 16)
    remedy = (
        f"Try {names.ubatch_size.format(size)}: a driver resets a GPU on which one step takes too "
        "long. If that does not help, update the driver, and look in `dmesg` for the reset."
    )
    said = f"The engine lost its GPU{when}."
    return _Cause("device_lost", said, remedy, names.change(ubatch_size=size))


def _aborted(run: Run, crash: Crash, names: Controls, when: str) -> _Cause:
    detail, remedy, change = crash.detail or "", _REPORT, None
    if crash.fault == "assertion":
        said = f"The engine stopped at an assertion{when}, in {detail}."
    else:
        signal = f" with {crash.signal}" if crash.signal else ""
        said = f"The engine crashed{signal}{when}{f': {detail}' if detail else ''}."
    if "n_ubatch >= n_tokens" in detail:
        size = max(4 * (run.number("--ubatch-size") or DEFAULT_UBATCH), 2048)
        change = names.change(batch_size=size, ubatch_size=size)
        flag = names.ubatch_size.format(size)
        remedy = f"An image or a text to embed must fit in one batch. Try {flag}."
    elif crash.signal == "SIGILL":
        remedy = "Use a build that was made for this CPU: this one has instructions that it lacks."
    elif "no kernel image" in detail or "invalid device function" in detail:
        remedy = "Use a build that was compiled for this GPU's architecture."
    elif crash.signal == "SIGBUS":
        remedy = f"See that the model's file was not changed while it was loaded. Or: {_REPORT}"
    return _Cause("aborted", said, remedy, change)


def _at_work(crash: Crash) -> str:
    if not crash.requests:
        return ""
    more = " and more" if crash.requests[_NAMED_REQUESTS:] else ""
    ids = ", ".join(crash.requests[:_NAMED_REQUESTS])
    return f" It was working on {counted(len(crash.requests), 'request')}: {ids}{more}."
