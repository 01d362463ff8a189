"""Compiles the codecs. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

setup(
    ext_modules=cythonize(
        [
            Extension(
                f"tablehaul.codecs.{path.stem}", [str(path)], extra_compile_args=["-O3", "-g0"]
            )
            for path in sorted(Path("src/tablehaul/codecs").glob("*.pyx"))
        ],
        build_dir="build/cython",
        include_path=["src"],
        compiler_directives={"language_level": 3, "cdivision": True},
    )
)
