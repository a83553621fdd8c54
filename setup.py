"""Builds the native parts: the Zydis binding, the compiled hot loops, and VEX's stored answers."""

import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

from Cython.Build import cythonize
from setuptools import Command, Extension, find_namespace_packages, setup
from setuptools.command.build import build
from setuptools_rust import RustExtension

FOLDERS = ("api", "cli", "disasm", "rangeanalysis", "toolchain", "verifier")
LINKS = Path("build", "links")


def link_package() -> None:
    """Cython and mypy find `occlum_verify.X` only in a folder of that name."""
    (LINKS / "occlum_verify").mkdir(parents=True, exist_ok=True)
    for folder in FOLDERS:
        link = LINKS / "occlum_verify" / folder
        if not link.is_symlink():
            link.symlink_to(Path("..", "..", "..", folder))


def compiled_modules() -> list[Extension]:
    """Each module with a .pxd file, which gives its C types. Bounds checks stay on."""
    link_package()
    sources = [path.with_suffix(".py") for f in FOLDERS for path in sorted(Path(f).glob("*.pxd"))]
    flags = ["-O2", "-g0", "-fwrapv", "-fno-semantic-interposition"]
    modules = [
        Extension(f"occlum_verify.{s.parent}.{s.stem}", [str(s)], extra_compile_args=flags)
        for s in sources
    ]
    directives = {
        "language_level": 3,
        "annotation_typing": False,
        "infer_types": True,
        "binding": False,
        "auto_pickle": False,
        "initializedcheck": False,
    }
    return cythonize(
        modules,
        include_path=[str(LINKS)],
        build_dir="build/cython",
        compiler_directives=directives,
        quiet=True,
    )


class BuildForms(Command):
    """Runs last, since it uses the package that was just built."""

    user_options: ClassVar = []

    def initialize_options(self) -> None:
        self.editable_mode = False

    def finalize_options(self) -> None:
        pass

    def run(self) -> None:
        root = LINKS if self.editable_mode else self.get_finalized_command("build").build_lib
        path = os.pathsep.join([os.path.abspath(root), *sys.path[1:]])
        command = [sys.executable, "-B", "-m", "occlum_verify.rangeanalysis.precompute"]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True)


class Build(build):
    sub_commands: ClassVar = [*build.sub_commands, ("build_forms", None)]


setup(
    packages=[
        f"occlum_verify.{name}"
        for name in find_namespace_packages(include=[f"{folder}*" for folder in FOLDERS])
        if any(Path(*name.split(".")).glob("*.py"))
    ],
    package_dir={f"occlum_verify.{folder}": folder for folder in FOLDERS},
    ext_modules=compiled_modules(),
    rust_extensions=[
        RustExtension("occlum_verify.disasm._zydis", "disasm/zydis/Cargo.toml", debug=False)
    ],
    options={"build_ext": {"parallel": os.cpu_count()}},
    cmdclass={"build": Build, "build_forms": BuildForms},
)
