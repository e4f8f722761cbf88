"""The compiled kernels, which need NumPy's headers. Everything else is declared in pyproject.toml."""

from pathlib import Path

import numpy as np
from setuptools import Extension, setup

NATIVE = Path("runner/toolkit/native")
#: One source, built for each instruction set. A build that the compiler cannot make is left out.
BUILDS = {"avx512": ["-mavx512f", "-mavx512dq", "-mfma"], "avx2": ["-mavx2", "-mfma", "-mbmi"], "portable": []}

setup(
    ext_modules=[
        Extension(
            f"runner.toolkit._{name}",
            [(NATIVE / "module.c").as_posix()],
            depends=sorted(header.as_posix() for header in NATIVE.glob("*.h")),
            include_dirs=[np.get_include()],
            extra_compile_args=["-O3", "-fno-trapping-math", "-fno-math-errno", f"-DMODULE=_{name}", *flags],
            py_limited_api=True,
            optional=True,
        )
        for name, flags in BUILDS.items()
    ]
)
