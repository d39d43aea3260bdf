"""Token-level observability for llama.cpp.

`instrument` and `uninstrument` are the public API. Every submodule is internal.
"""

from importlib.metadata import version

from npast.api import instrument, uninstrument

__version__ = version("npast")
__all__ = ["__version__", "instrument", "uninstrument"]
