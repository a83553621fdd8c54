"""Run by a version's own Python: rewrites and assembles each job of a JSON file.

A job's `records` are files in the format of `.occlum.asm`, which are rewritten together. The result
is the SHA-256 of each object, or the message with which the job was refused.
"""

import hashlib
import importlib.util
import json
import sys
from pathlib import Path

from occlum_verify.toolchain import _rewriter
from occlum_verify.toolchain._source import unpack
from occlum_verify.toolchain._tools import BuildError, Scratch

if importlib.util.find_spec("occlum_verify.toolchain._compile"):  # 0.1.0
    from occlum_verify.toolchain._compile import assemble
    from occlum_verify.toolchain._insn import Unsupported

    rewrite = _rewriter.rewrite
else:
    from occlum_verify.toolchain._assemble import assemble
    from occlum_verify.toolchain._ir.insn import Unsupported
    from occlum_verify.toolchain._target import BY_PROFILE

    def rewrite(sources, exported):
        return _rewriter.rewrite(sources, BY_PROFILE[sources[0].profile], exported)


def digest(text):
    with Scratch() as scratch:
        path = scratch.path(".o")
        assemble(text, b"", path, [], scratch)
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def result(records, profile, optimize, exported):
    sources = [unpack(Path(path).read_bytes()) for path in records]
    for source in sources:
        source.profile, source.optimize = profile, optimize
    try:
        return [digest(text) for text in rewrite(sources, exported and set(exported))]
    except Unsupported as error:
        return f"{error.where}: {error}"
    except BuildError:
        return "the assembler refused it"


if __name__ == "__main__":
    print(json.dumps([result(**job) for job in json.loads(Path(sys.argv[1]).read_text())]))
