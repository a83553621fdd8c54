# Lets gdb debug a gs program that occlum-load runs. docs/toolchain.md shows a session.

# The runtime interrupts its own threads with SIGURG, and grows a control stack when a call faults.
handle SIGURG nostop noprint pass
handle SIGSEGV nostop noprint pass
catch signal SIGSEGV
condition $bpnum (long)$_siginfo._sifields._sigfault.si_addr != (long)$rsp - 8 || (long)$rsp >> 32 == (long)$rip >> 32

python
import struct

GATE = 0x11000


def executable_mappings():
    with open(f"/proc/{gdb.selected_inferior().pid}/maps") as maps:
        return [int(line.split("-")[0], 16) for line in maps if line.split()[1][2] == "x"]


def window():
    """The base of the selected thread's window, or else of the only one."""
    bases = [start - GATE for start in executable_mappings() if start % 2**32 == GATE]
    own = int(gdb.parse_and_eval("$gs_base"))
    if own not in bases and len(bases) != 1:
        raise gdb.GdbError("Select a thread that runs a program of the gs profile.")
    return own if own in bases else bases[0]


def code_of(file):
    """The address and the bytes of its first PT_LOAD."""
    with open(file, "rb") as opened:
        data = opened.read()
    table, count = struct.unpack_from("<Q16xH", data, 32)
    headers = struct.iter_unpack("<I4xQQ8xQ16x", data[table : table + 56 * count])
    _, offset, address, size = next(header for header in headers if header[0] == 1)
    return address, data[offset : offset + size]


class Symbols(gdb.Command):
    """Load the symbols of the sandboxed program that the selected thread runs.
Usage: occlum-symbols FILE"""

    def invoke(self, file, from_tty):
        if not gdb.selected_inferior().pid:
            raise gdb.GdbError("Nothing is running: use occlum-start, or attach first.")
        base = window()
        code = min(start for start in executable_mappings() if start > base + GATE)
        gdb.execute(f"add-symbol-file {file} -o {code:#x}")


class Module(gdb.Command):
    """Load the symbols of a module that the selected thread's program has loaded.
Usage: occlum-module FILE"""

    def invoke(self, file, from_tty):
        inferior = gdb.selected_inferior()
        if not inferior.pid:
            raise gdb.GdbError("Nothing is running: use occlum-start, or attach first.")
        try:
            address, code = code_of(file)
        except (OSError, struct.error, StopIteration):
            raise gdb.GdbError(f"Cannot read {file} as an ELF file.")
        base = window()
        for start in executable_mappings():
            if 0 < start - base < 2**32 and inferior.read_memory(start, len(code)).tobytes() == code:
                return gdb.execute(f"add-symbol-file {file} -o {start - address:#x}")
        raise gdb.GdbError(f"{file} is not loaded: stop the program after its dlopen.")


class Start(gdb.Command):
    """Run occlum-load until its program is about to start, and load that program's symbols.
Usage: occlum-start FILE"""

    def invoke(self, file, from_tty):
        gdb.execute("tbreak platform_run")
        gdb.execute("run")
        gdb.execute(f"occlum-symbols {file}")


class At(gdb.Function):
    """$at(POINTER) is the real address of a pointer, which under policy 2 is an offset."""

    def invoke(self, pointer):
        return gdb.Value(window() + int(pointer) % 2**32).cast(pointer.type)


Symbols("occlum-symbols", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)
Module("occlum-module", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)
Start("occlum-start", gdb.COMMAND_RUNNING, gdb.COMPLETE_FILENAME)
At("at")
end
