"""Builds the native parts: the Zydis binding, the compiled hot loops, and VEX's stored answers."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

from Cython.Build import cythonize
from setuptools import Command, Extension, find_namespace_packages, setup
from setuptools.command.build import build
from setuptools_rust import RustExtension

FOLDERS = (
    "api",
    "cli",
    "common",
    "crosscheck",
    "disasm",
    "explain",
    "rangeanalysis",
    "reports",
    "signing",
    "toolchain",
    "verifier",
)
LINKS = Path("build", "links")
GENERATED = Path("build", "generated")
INLINING = [
    f"--param={limit}=2000"
    for limit in ("max-inline-insns-single", "inline-unit-growth", "large-function-growth")
]

joining = SimpleNamespace(**runpy.run_path("rangeanalysis/joining.py"))


def link_package() -> None:
    """Cython and mypy find `occlum_verify.X` only in a folder of that name."""
    (LINKS / "occlum_verify").mkdir(parents=True, exist_ok=True)
    for folder in FOLDERS:
        link = LINKS / "occlum_verify" / folder
        if not link.is_symlink():
            link.symlink_to(Path("..", "..", "..", folder))


def generated(name: str, text: str) -> str:
    path = GENERATED / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return str(path)


def hot_files(suffix: str) -> dict[str, str]:
    return {module: Path(module + suffix).read_text() for module in joining.HOT}


def compiled_modules() -> list[Extension]:
    """Each module with a .pxd file, which gives its C types. Bounds checks stay on."""
    link_package()
    stem = joining.JOINED.replace(".", "/")
    generated(f"{stem}.pxd", joining.joined_types(hot_files(".pxd")))
    sources = {joining.JOINED: generated(f"{stem}.py", joining.joined_source(hot_files(".py")))}
    for path in (path for folder in FOLDERS for path in sorted(Path(folder).glob("*.pxd"))):
        module = str(path.with_suffix(""))
        if module not in joining.HOT:
            sources[joining.module_name(module)] = f"{module}.py"
    flags = ["-O2", "-g0", "-fwrapv", "-fno-semantic-interposition", "-fno-plt", *INLINING]
    flags.append("-Wno-maybe-uninitialized")  # Cython returns no interval beside an exception
    modules = [Extension(name, [path], extra_compile_args=flags) for name, path in sources.items()]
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
        include_path=[str(LINKS), str(GENERATED)],
        build_dir="build/cython",
        compiler_directives=directives,
        quiet=True,
    )


def stand_in(module: str) -> Extension:
    # A copy for each, since an object file is named after its source.
    source = generated(f"{module}.c", Path("rangeanalysis/stand_in.c").read_text())
    os.utime(source)  # so that it replaces whatever an older build left under the module's name
    macros = [("JOINED", f'"{joining.JOINED}"'), ("INIT", f"PyInit_{Path(module).name}")]
    name = joining.module_name(module)
    return Extension(name, [source], define_macros=macros, extra_compile_args=["-g0"])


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
    ext_modules=[*compiled_modules(), *map(stand_in, joining.HOT)],
    rust_extensions=[
        RustExtension("occlum_verify.disasm._zydis", "disasm/zydis/Cargo.toml", debug=False),
        RustExtension("occlum_verify.explain._gimli", "explain/gimli/Cargo.toml", debug=False),
    ],
    options={"build_ext": {"parallel": os.cpu_count()}},
    cmdclass={"build": Build, "build_forms": BuildForms},
)
