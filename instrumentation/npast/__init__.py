"""Token-level observability for llama.cpp.

What `__all__` lists is the public API. Every submodule is internal.
"""

from importlib.metadata import version

from npast.api import generations, instrument, uninstrument
from npast.record import Generation

__version__ = version("npast")
__all__ = ["Generation", "__version__", "generations", "instrument", "uninstrument"]
