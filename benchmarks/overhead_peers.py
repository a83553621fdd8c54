"""Builds what the sandbox is compared with: the same gcc and musl unrewritten, and WebAssembly."""

import sys
import time
from pathlib import Path

from occlum_verify.toolchain import _cache, _libc, _tools
from occlum_verify.toolchain._libc import musl
from tests.support.programs import recipe
from tests.support.sources import cached, run

WASM_PROGRAMS = ("speedtest1", "zlib", "bzip2", "zstd")  # Lua and tcc need setjmp


def _musl_archive() -> Path:
    def build(folder: Path) -> None:
        musl.compile_all(str(folder), ["-fPIE"])
        names = list(musl.sources())
        musl.in_parallel(
            "assembling", lambda n: run(["as", f"{n}.s", "-o", f"{n}.o"], folder), names
        )
        run(["ar", "rcsP", "libc.a", *(f"{name}.o" for name in names)], folder)
        start = Path(_tools.libc_sources(), "musl/crt/rcrt1.c")
        run(["gcc", "-c", "-fPIE", "-DCRT", *musl.flags(), start], folder)

    return cached(f"native-musl-{_libc.musl_key()}", build)


def _object(path: Path, flags: list[str]) -> Path:
    command = ["gcc", "-c", "-fPIE", "-w", *flags, str(path), "-o", "file.o"]
    words = [word.replace(_tools.HERE, "") for word in command]
    key = _cache.key([_cache.tool_identity("gcc"), *words], [str(path)])
    return cached(f"native-{path.stem}-{key}", lambda folder: run(command, folder)) / "file.o"


def _own_pieces() -> list[Path]:
    files = [
        Path(path)
        for path in _libc.overlay_files()
        if Path(path).relative_to(_tools.HERE).parts[1] in ("string", "malloc", "mman")
    ]

    def build(folder: Path) -> None:
        run(["gcc", "-c", "-fPIE", *musl.flags(), *(f for f in files if f.suffix == ".c")], folder)

    key = _cache.key([_libc.musl_key()], list(map(str, files)))
    return sorted(cached(f"native-own-{key}", build).glob("*.o"))


def native(name: str, output: Path, *, own_libc: bool = False) -> Path:
    """With `own_libc` it has every piece that occlum-cc's libc replaces for the sake of speed."""
    files, flags = recipe(name)
    objects = [_object(path, ["-O2", *flags, *_tools.include_flags()]) for path in files]
    return link(objects, output, own_libc=own_libc)


def link(arguments: list, output: Path, folder: Path | None = None, *, own_libc: bool) -> Path:
    musl = _musl_archive()
    libraries = [*(_own_pieces() if own_libc else []), musl / "libc.a", "-lgcc"]
    command = ["gcc", "-static-pie", "-nostdlib", musl / "rcrt1.o", *arguments, *libraries]
    run([*command, "-o", output], folder)
    return output


def wasm(name: str) -> Path:
    """The program compiled to WebAssembly by zig's clang, and from that by Wasmtime."""
    import wasmtime

    files, flags = recipe(name)
    sources = [str(path) for path in files if path.suffix == ".c"]
    if name == "speedtest1":
        flags = [*flags, "-DSQLITE_OS_OTHER"]
        sources.append(str(Path(__file__).with_name("overhead_wasi.c")))
    command = [sys.executable, "-m", "ziglang", "cc", "-target", "wasm32-wasi", "-O2", "-s", "-w"]

    def build(folder: Path) -> None:
        run([*command, "-msimd128", "-mbulk-memory", *flags, *sources, "-o", "a.wasm"], folder)
        module = wasmtime.Module.from_file(wasmtime.Engine(), str(folder / "a.wasm"))
        (folder / "a.compiled").write_bytes(module.serialize())

    key = _cache.key(flags, [*sources, wasmtime.__file__])
    return cached(f"wasm-{name}-{key}", build) / "a.compiled"


def run_wasm(compiled: Path, arguments: list[str], source: Path, output: Path) -> float:
    """The CPU seconds from instantiation to exit."""
    import wasmtime

    engine = wasmtime.Engine()
    module = wasmtime.Module.deserialize_file(engine, str(compiled))
    config = wasmtime.WasiConfig()
    config.argv, config.stdin_file, config.stdout_file = ["a", *arguments], source, output
    linker, store = wasmtime.Linker(engine), wasmtime.Store(engine)
    linker.define_wasi()
    store.set_wasi(config)
    started = time.process_time()
    start = linker.instantiate(store, module).exports(store)["_start"]
    assert isinstance(start, wasmtime.Func)
    start(store)  # raises unless main returns 0
    return time.process_time() - started
