"""What a link is asked to make."""

from occlum_verify.toolchain._target import Target


class Request:
    """`arguments` are the files and ld's options, in order. `library_folders` are from -L.

    Unless its policy `is_asked` for, `target` gives way to policy 1 where the code needs that.
    """

    rewrite = optimize = start_files = default_libraries = True
    whole_program = relocatable = is_asked = verbose = cxx = checks_calls = shuffled = False
    random_heap = False
    shared = static = exports_all = prefers_modules = is_patch = False

    def __init__(
        self, target: Target, output: str, arguments: list[str], library_folders: list[str]
    ) -> None:
        self.target = target
        self.output = output
        self.arguments = arguments
        self.library_folders = library_folders
        self.stores: list[int] = []  # their library's settings, if the program has memory stores
