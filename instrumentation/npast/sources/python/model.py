"""What npast reads from a loaded `Llama`: its name, its sizes, its pieces and its logits."""

import ctypes
from pathlib import Path
from weakref import WeakKeyDictionary

import llama_cpp
from llama_cpp import Llama

from npast.native import placement
from npast.record import Piece, Runtime, model_name, piece_text
from npast.sources.model_file import cache_type, identified


def _keeping_gil(function: object, result: type, *arguments: type) -> "ctypes._CFunctionType":
    """These calls take well under a microsecond; winning the GIL back can take milliseconds."""
    address = ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]
    assert address is not None
    return ctypes.PYFUNCTYPE(result, *arguments)(address)


_POINTER, _INT, _BOOL = ctypes.c_void_p, ctypes.c_int32, ctypes.c_bool
logits_address = _keeping_gil(llama_cpp.llama_get_logits_ith, _POINTER, _POINTER, _INT)
is_end = _keeping_gil(llama_cpp.llama_vocab_is_eog, _BOOL, _POINTER, _INT)
_is_control = _keeping_gil(llama_cpp.llama_vocab_is_control, _BOOL, _POINTER, _INT)
_to_piece = _keeping_gil(
    llama_cpp.llama_token_to_piece, _INT, _POINTER, _INT, ctypes.c_char_p, _INT, _INT, _BOOL
)
_TYPES = {
    number: name.removeprefix("GGML_TYPE_").lower()
    for name, number in vars(llama_cpp).items()
    if name.startswith("GGML_TYPE_")
}


class ModelPieces(dict[int, Piece]):
    """The vocabulary, read as far as it is used."""

    def __init__(self, vocabulary: object, size: int) -> None:
        self._vocabulary = vocabulary
        self._size = size

    def __missing__(self, id: int) -> Piece:
        # An image's positions hold no token, and the engine would abort on such an id.
        if not 0 <= id < self._size:
            return Piece()
        # Given no room, it answers with the size that it needs, negated.
        size = -_to_piece(self._vocabulary, id, None, 0, 0, True)
        buffer = ctypes.create_string_buffer(size)
        _to_piece(self._vocabulary, id, buffer, size, 0, True)
        text, hex = piece_text(buffer.raw)
        self[id] = Piece(id=id, text=text, hex=hex, special=_is_control(self._vocabulary, id))
        return self[id]


class Model:
    """Holds no reference to its `Llama`, so that tracing keeps no model in memory."""

    def __init__(self, llama: Llama) -> None:
        self.name = model_name(llama.model_path)
        self.n_vocab = llama.n_vocab()
        self.pieces = ModelPieces(llama._model.vocab, self.n_vocab)
        self.runtime = identified(_runtime(llama), Path(llama.model_path))


_models: WeakKeyDictionary[Llama, Model] = WeakKeyDictionary()


def model_of(llama: Llama) -> Model:
    if (model := _models.get(llama)) is None:
        model = _models[llama] = Model(llama)
    return model


def drawn_seed(llama: Llama) -> int | None:
    """The seed of the sampler in use. A greedy one has none."""
    seed = llama_cpp.llama_sampler_get_seed(llama._sampler.sampler) if llama._sampler else None
    return None if seed == llama_cpp.LLAMA_DEFAULT_SEED else seed


def _runtime(llama: Llama) -> Runtime:
    bos_id, context = llama.token_bos(), llama.context_params
    runtime = Runtime(
        version=llama_cpp.__version__,
        cache_type=cache_type(*(_TYPES.get(n, str(n)) for n in (context.type_k, context.type_v))),
        n_ctx=llama.n_ctx(),
        n_ctx_train=llama._model.n_ctx_train(),
        n_vocab=llama.n_vocab(),
        n_layers=llama_cpp.llama_model_n_layer(llama.model) + 1,
        bos_id=bos_id if bos_id >= 0 else None,
        add_bos=bool(llama._model.add_bos_token()),
    )
    found = placement.ask(llama_cpp.llama_cpp._lib, llama.model)
    # A `Llama` never fits a model by itself.
    return placement.placed(runtime, found, ("--n-gpu-layers", "--override-tensor"))
