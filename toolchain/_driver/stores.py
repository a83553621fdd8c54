"""The options that ask for memory stores."""

from occlum_verify.toolchain._tools import BuildError

HEAPS = ("marked", "paging", "oram", "oram:paging")  # numbered as in toolchain/stores/store.h
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
# The least and the most that each size may be.
_SIZES = {
    "--store-over": (0, 1 << 40),
    "--store-cache": (16 << 10, 3 << 30),
    "--store-size": (64 << 10, 4 << 30),
}


def settings(arguments: list[str], profile: str, policy: int | None, rewrite: bool) -> list[int]:
    """The fields of `struct settings`."""
    chosen = _Choices(arguments)
    if profile != "gs" or policy == 1:
        raise BuildError("memory stores need the gs profile and policy 2, whose pointers have room")
    if not rewrite:
        raise BuildError("memory stores need the rewriter, so --store cannot go with --no-rewrite")
    return [HEAPS.index(chosen.heap), int(chosen.files), *chosen.sizes.values()]


class _Choices:
    def __init__(self, arguments: list[str]) -> None:
        self.heap = HEAPS[0]
        self.files = False
        self.sizes = {"--store-over": 0, "--store-cache": 256 << 20, "--store-size": 16 << 20}
        pairs = [argument.partition("=")[::2] for argument in arguments]
        for option, value in pairs:
            if option == "--store":
                self._choose(value)
            elif option in _SIZES:
                self.sizes[option] = _size(option, value)
            else:
                raise BuildError(f"unknown option {option}; see occlum-cc --help")
        if all(option != "--store" for option, _ in pairs):
            raise BuildError(f"{pairs[0][0]} needs --store")

    def _choose(self, name: str) -> None:
        if name == "paging:oram":
            raise BuildError(
                "paging above ORAM leaks: its cache shows which pages are used; "
                "--store=oram:paging hides that"
            )
        if name not in (*HEAPS, "files"):
            raise BuildError(f"unknown store {name!r}; choose {', '.join(HEAPS)} or files")
        if name == "files":
            self.files = True
        elif name != HEAPS[0]:
            if self.heap not in (HEAPS[0], name):
                raise BuildError(f"the heap cannot be in both {self.heap} and {name}")
            self.heap = name


def _size(option: str, text: str) -> int:
    unit = _UNITS.get(text[-1:].upper())
    digits = text[:-1] if unit else text
    if not (digits.isascii() and digits.isdigit()) or len(digits) > 15:
        raise BuildError(f"{option} takes a size such as 4096, 64K, 256M or 2G, not {text!r}")
    least, most = _SIZES[option]
    size = int(digits) * (unit or 1)
    if not least <= size <= most:
        raise BuildError(f"{option} must be from {least >> 10}K to {most >> 30}G")
    return size
