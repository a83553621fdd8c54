"""The passes for hand-written control flow, which need not follow the ABI."""

from occlum_verify.toolchain._passes.written import calls, jumps

__all__ = ["calls", "jumps"]
