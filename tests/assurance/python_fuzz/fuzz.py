"""Runs one target under atheris, with the verifier uncompiled so that its branches are seen.

python -m tests.assurance.python_fuzz.fuzz TARGET FOLDER [LIBFUZZER FLAG or INPUT FILE...]
"""

import sys
from pathlib import Path

import atheris

from tests.support.uncompiled import use_source


def main(name, folder, *arguments):
    use_source()
    with atheris.instrument_imports(include=["occlum_verify"]):
        from tests.assurance.python_fuzz.targets import TARGETS
    target, corpus = TARGETS[name](), Path(folder, name)
    if all(argument.startswith("-") for argument in arguments):
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target.seeds(Path(folder))):
            (corpus / f"seed-{number}").write_bytes(seed)
        arguments = (*arguments, str(corpus))
    flags = [f"-artifact_prefix={folder}/{name}-", "-print_final_stats=1", "-timeout=120"]
    atheris.Setup([sys.argv[0], *flags, *arguments], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
