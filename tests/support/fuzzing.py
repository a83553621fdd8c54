"""What the tests that run libFuzzer share."""


def with_own_memory(command) -> list:
    """The command as a shell's child, so that libFuzzer's memory limit is of the fuzzer alone.

    Linux keeps a process's peak memory across exec, and a test worker's may be past that limit.
    """
    return ["sh", "-c", '"$@"; exit', "sh", *command]
