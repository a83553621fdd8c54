"""What the scripts of stand_ins.py run: a tool's name, two settings, and then cargo's arguments."""

import os
import sys

from occlum_verify.common import ending
from occlum_verify.toolchain._cargo import GRANTS, NAME, rustc
from occlum_verify.toolchain._tools import BuildError


def _link(profile: str, standard: str, arguments: list[str]) -> int:
    from occlum_verify.toolchain._cargo import link

    return link.run(profile, standard, arguments)


def _cc(profile: str, language: str, arguments: list[str]) -> int:
    from occlum_verify.toolchain import _driver as driver

    main = driver.main_cxx if language == "c++" else driver.main
    return main([f"--profile={profile}", "--policy=1", *arguments])


def _run(_: str, __: str, arguments: list[str]) -> int:
    import json

    grants = json.loads(os.environ.pop(GRANTS))
    folder = os.path.dirname(os.path.abspath(arguments[0]))
    if os.path.relpath(folder, grants[-1]).startswith(".."):  # doctests start themselves again
        grants += ["--dir", folder]
    command = [sys.executable, "-P", "-m", "occlum_verify.cli._run", "--dev", *grants, *arguments]
    os.execv(command[0], command)


_TOOLS = {
    "rustc": rustc.run,
    "rustdoc": rustc.run_rustdoc,
    "doctest": rustc.run_for_rustdoc,
    "link": _link,
    "cc": _cc,
    "run": _run,
}


def _status(tool: str, first: str, second: str, *arguments: str) -> int:
    try:
        return _TOOLS[tool](first, second, list(arguments))
    except BuildError as error:
        if str(error):
            ending.complain(NAME, str(error))
        return 1


sys.exit(ending.guarded(NAME, lambda: _status(*sys.argv[1:]), failure=1))
