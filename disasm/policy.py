"""The policies, and the numbers that docs/policy.md and docs/architecture.md fix."""

from typing import NamedTuple

from occlum_verify.disasm.registers import R15, RSP


class Policy(NamedTuple):
    """The rules that a file's note asks for. Every stage, and the signature, follows this value."""

    version: int
    profile: str
    stack: int  # the register that is near the region at a label
    vault: bool = False  # whether its guard may be used. Only a host that gives a vault loads it.

    @property
    def split(self) -> bool:
        """Whether %rsp points into a control area, which holds only return addresses."""
        return self.stack != RSP


MPX_1, GS_1, GS_2 = Policy(1, "mpx", RSP), Policy(1, "gs", RSP), Policy(2, "gs", R15)
POLICIES = {(each.version, each.profile): each for each in (MPX_1, GS_1, GS_2)}
GS_2_VAULT = GS_2._replace(vault=True)
VAULT, PIECES = 1, 2  # the flags in a note's third word, which older hosts and verifiers refuse
FLAGGED_NOTES = {b"\2\0\0\0\2\0\0\0%c\0\0\0" % flags: flags for flags in (1, 2, 3)}
VERSION = max(version for version, _ in POLICIES)  # names this verifier, and never a file
PROFILES = {1: "mpx", 2: "gs"}  # as a note and a signature number them

PAGE = 4096
GUARD = 4096
MAGIC = b"\x0f\x1f\x84\x1b"
LABEL_SIZE = 8
STUB_SIZE = LABEL_SIZE + 5  # a label and a jump, which stay behind when its piece moves
BRANCH_FIELD = 1 << 31
STACK_SLACK = 1024  # at a label, the stack pointer is at most this far outside the region
IMAGE_END = 1 << 31
WINDOW = 1 << 32
BASE_PAGE = 0x10000  # the window offset whose 8 bytes hold the window base
CONTROL_SLOT = 0x10008  # and the one for the base of the control area
VAULT_SLOT = 0x10010  # and the vault's

# Limits of stage 0, which the loader shares.
MAX_FILE = 1 << 30
MAX_CODE = 256 << 20
MAX_HEADERS = 64
MAX_NOTES = 64 << 10
