"""The numbers that docs/policy.md and docs/architecture.md fix."""

VERSION = 1
PROFILES = {1: "mpx", 2: "gs"}

PAGE = 4096
GUARD = 4096
MAGIC = b"\x0f\x1f\x84\x1b"
LABEL_SIZE = 8
STACK_SLACK = 1024  # at a label, %rsp is at most this far outside the region
IMAGE_END = 1 << 31
WINDOW = 1 << 32
BASE_PAGE = 0x10000  # the window offset whose 8 bytes hold the window base

# Limits of stage 0, which the loader shares.
MAX_FILE = 1 << 30
MAX_CODE = 256 << 20
MAX_HEADERS = 64
MAX_NOTES = 64 << 10
