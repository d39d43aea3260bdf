"""The C libraries. All are optional, so npast installs without a compiler."""

import sys
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("instrumentation/npast/native")
FLAGS = ["-O3", "-fopenmp-simd", "-fno-trapping-math", "-fno-wrapv", "-fvisibility=hidden"]


def library(name: str, *libraries: str) -> Extension:
    return Extension(
        f"npast.native._{name}",
        sources=sorted(path.as_posix() for path in NATIVE.glob(f"{name}*.c")),
        depends=sorted(path.as_posix() for path in NATIVE.glob("*.h")),
        libraries=["m", *libraries],
        extra_compile_args=FLAGS,
        optional=True,
    )


tap = [library("tap", "dl", "pthread")] if sys.platform == "linux" else []
loader = ["dl"] if sys.platform == "linux" else []
setup(ext_modules=[library("row"), library("draw"), library("placement", *loader), *tap])
