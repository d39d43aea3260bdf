"""Other quantisations of a model."""

import llama_cpp


def quantised(model, name, folder):
    path, settings = folder / f"model-{name}.gguf", llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
    settings.allow_requantize, settings.nthread = True, 1
    assert llama_cpp.llama_model_quantize(bytes(model), bytes(path), settings) == 0
    return path
