"""The occlum-cc command."""

import gc
import os
import sys

from occlum_verify.common import ending
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._driver.compile import compile_object, gcc_command, translate
from occlum_verify.toolchain._driver.options import ASSEMBLY, GCC_ONLY, LINK, Input, Options
from occlum_verify.toolchain._source import REWRITTEN
from occlum_verify.toolchain._tools import BuildError, Scratch

_NAME = "occlum-cc"
_HELP = """\
usage: occlum-cc [--profile=gs|mpx] [--policy=1|2] [gcc options] FILE...

Compiles C and assembly into a program or a module that obeys the Occlum sandbox policy. It takes
gcc's options, so it can stand in as CC. The first link for a profile and policy builds libc.

  --profile=gs|mpx        the sandbox profile (default: gs)
  --policy=1|2            the policy's version; mpx has only 1. By default gs gets 2, or 1 if any
                          of the program's code needs that, and -v says why
  --compiler=NAME         gcc, clang, a name such as clang-19, or a path (default:
                          $OCCLUM_CC_COMPILER, or gcc)
  --store=paging|oram|oram:paging
                          keep the heap in that memory store; --store=files does so for mapped
                          files, and --store=marked only for what the program puts there
  --store-over=SIZE, --store-cache=SIZE, --store-size=SIZE
                          only blocks above this size; the cache (256M); the ORAM's room (16M)
  --check-calls           when linking, let an indirect call reach only the functions whose
                          address the program takes
  --shuffle               when linking, let the loader move each function, at the start and
                          while the program runs
  --random-heap           when linking, use a malloc that puts each block at a random place
  --patchable[=NAME,...]  let patches replace these functions while the program runs. A NAME may
                          be a pattern such as 'db_*'; with none, all global functions
  --patch-for=PROGRAM     make a patch: a module whose functions replace PROGRAM's
  --no-check-elimination  guard every memory access, even one that is provably safe
  --no-rewrite            assemble the files as they are, for code that is sandboxed by hand
  -flto                   when linking, rewrite all objects together, for cheaper returns
  -shared, -fPIC          make a module, for dlopen or to link against, and code for one (gs only)
  -static                 link against no module, and leave dlopen out
  -c, -S, -E, -o FILE     as in gcc; -S writes the rewritten assembly
  -print-file-name=occlum.gdb
                          name the script that lets gdb debug a program under occlum-load
  --version, --help

examples:
  occlum-cc -O2 hello.c -o hello.elf && occlum-verify hello.elf
  make CC=occlum-cc
  occlum-run --dev ./configure CC=occlum-cc CXX=occlum-c++

The C library is cached in $OCCLUM_CC_CACHE, by default ~/.cache/occlum-verify.
Exit status: 0 on success, 1 on any error."""

_QUESTIONS = ("-print-", "--print-", "-dump", "--dump", "--version", "-###")


def main(arguments: list[str] | None = None, *, cxx: bool = False) -> int:
    if arguments is not None:
        return ending.guarded(_NAME, lambda: _status(arguments, cxx), failure=1)
    gc.disable()  # the process is short-lived, and nearly all that it allocates stays in use
    # All is flushed, and Python would spend milliseconds freeing it.
    os._exit(main(sys.argv[1:], cxx=cxx))


def main_cxx(arguments: list[str] | None = None) -> int:
    """occlum-c++, which is to occlum-cc as g++ is to gcc."""
    return main(arguments, cxx=True)


def _status(arguments: list[str], cxx: bool) -> int:
    try:
        _run(arguments, cxx)
    except BuildError as error:
        if str(error):
            ending.complain(_NAME, str(error))
        return 1
    return 0


def _run(arguments: list[str], cxx: bool) -> None:
    options = Options(arguments, cxx=cxx)
    if "--help" in options.compiler or "-h" in options.compiler:
        print(_HELP)
        return
    if not options.files or any(flag.startswith(_QUESTIONS) for flag in options.compiler):
        from occlum_verify.toolchain._driver.answers import answer

        if answer(options):
            return
    if not options.files:
        raise BuildError("no input files; see occlum-cc --help")
    sources = [item for item in options.inputs if item.language]
    if options.output and os.path.isfile(options.output):
        for item in sources:
            if item.path != "-" and os.path.samefile(item.path, options.output):
                raise BuildError(f"{item.path} is both an input and the output")
    if options.stage == GCC_ONLY:
        files = [word for item in sources for word in ("-x", item.language, item.path)]
        command = gcc_command(options, cxx=any("++" in item.language for item in sources))
        tools.run(command + files + (["-o", options.output] if options.output else []))
        return
    if any(item.language.endswith("-header") for item in sources):
        raise BuildError("precompiled headers are not supported")
    with Scratch() as scratch:
        if options.stage == LINK:
            _build_program(options, scratch)
        else:
            _build_each(sources, options, scratch)


def _stem(item: Input) -> str:
    return os.path.splitext(os.path.basename(item.path))[0]


def _build_each(sources: list[Input], options: Options, scratch: Scratch) -> None:
    if not sources:
        raise BuildError("-c and -S need a C or assembly file")
    if options.output and len(sources) > 1:
        raise BuildError("-o cannot name the output of several files with -c or -S")
    for item in sources:
        if options.stage != ASSEMBLY:
            output = options.output or _stem(item) + ".o"
            compile_object(item, options, scratch, output, output)
            continue
        output = options.output or _stem(item) + ".s"
        if os.path.isfile(output) and item.path != "-" and os.path.samefile(item.path, output):
            raise BuildError(f"{item.path} is both an input and the output; use -o")
        text, source = translate(item, options, scratch, output)
        if source and source.policy == 2 and text.startswith(REWRITTEN):
            from occlum_verify.toolchain._driver.listed import with_source

            text = with_source(text, source)
        if output == "-":
            sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        else:
            tools.write_text(output, text)


def _build_program(options: Options, scratch: Scratch) -> None:
    arguments = []
    for item in options.inputs:
        if item.language:
            output = scratch.path(f"-{_stem(item)[:100]}.o")
            compile_object(item, options, scratch, output, options.output or _stem(item) + ".o")
        arguments.append(output if item.language else item.path)
    from occlum_verify.toolchain._link.linker import link
    from occlum_verify.toolchain._link.request import Request

    request = Request(options.target, options.output or "a.out", arguments, options.library_folders)
    request.rewrite, request.optimize = options.rewrite, options.optimize
    request.start_files, request.default_libraries = options.start_files, options.default_libraries
    request.whole_program, request.relocatable = options.whole_program, options.relocatable
    request.is_asked, request.verbose = options.policy is not None, options.verbose
    request.shared, request.static = options.shared, options.static
    request.exports_all = options.exports_all
    if options.shared and options.rewrite:  # libtool gives -nostdlib, and cannot name ours
        request.start_files = request.default_libraries = True
    request.cxx = options.cxx_library and request.default_libraries
    request.checks_calls, request.shuffled = options.checks_calls, options.shuffled
    request.stores = options.stores
    request.random_heap = options.random_heap and not options.shared  # the heap is the program's
    request.is_patch = bool(options.patch_for)
    if options.patch_for:
        from occlum_verify.toolchain._patches.link import link_patch

        link_patch(request, options.patch_for, scratch)
        return
    link(request, scratch)
    if any(options.patchable) and not (options.shared or options.relocatable):
        from occlum_verify.toolchain._patches.support import warn_of_missing

        warn_of_missing(options.patchable, request.output, scratch)
