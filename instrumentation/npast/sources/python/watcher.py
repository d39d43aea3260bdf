"""See between the stages of a sampler that llama-cpp-python built, through native/draw.c."""

import ctypes
import functools
import importlib.util
from typing import Any, NamedTuple

import llama_cpp
from llama_cpp._internals import LlamaSampler

from npast.protocol.token_layout import DRAW_BYTES


class _Stage(ctypes.Structure):
    _fields_ = (("sampler", ctypes.c_void_p), ("name", ctypes.c_char_p), ("ns", ctypes.c_int64))


class Watch(NamedTuple):
    draw: "ctypes.Array[ctypes.c_char]"  # It holds the sampler's newest draw.
    stages: "ctypes.Array[_Stage]"

    def times_ns(self) -> dict[str, int]:
        """How long each stage has taken so far."""
        return {stage.name.decode().lstrip("+-?"): stage.ns for stage in self.stages[:-1]}


def watch(sampler: LlamaSampler) -> Watch | None:
    """Begin to watch this sampler. `None` if npast was built without C.

    Its chain stays as it is. It now samples through a second, whose one stage runs the first's.
    """
    if (interface := _interface()) is None:
        return None
    chain, custom = sampler.sampler, dict(sampler.custom_samplers)
    stages = (_Stage * (llama_cpp.llama_sampler_chain_n(chain) + 1))()
    for at, stage in enumerate(stages[:-1]):
        member = llama_cpp.llama_sampler_chain_get(chain, at)
        stage.sampler = _address(member)
        # One that is written in Python has no name, and asking for it would crash.
        stage.name = b"logits-processor" if at in custom else llama_cpp.llama_sampler_name(member)
    draw = ctypes.create_string_buffer(DRAW_BYTES)
    parts = llama_cpp.llama_sampler_apply, llama_cpp.llama_sampler_accept, chain, stages, draw
    context = (ctypes.c_void_p * len(parts))(*map(_address, parts))
    outer: Any = LlamaSampler()  # type: ignore[no-untyped-call]
    outer.kept_alive = context, stages, draw
    llama_cpp.llama_sampler_chain_add(
        outer.sampler, llama_cpp.llama_sampler_init(interface, _address(context))
    )
    sampler.sample = outer.sample  # type: ignore[method-assign]
    return Watch(draw, stages)


@functools.cache
def _interface() -> Any:
    spec = importlib.util.find_spec("npast.native._draw")
    if spec is None or spec.origin is None:
        return None
    symbol = ctypes.CDLL(spec.origin).npast_watcher_interface
    return ctypes.cast(symbol, ctypes.POINTER(llama_cpp.llama_sampler_i))


def _address(thing: Any) -> Any:
    return ctypes.cast(thing, ctypes.c_void_p).value
