"""The occlum-cc command: sorts its arguments, runs gcc and the rewriter, and starts the link."""

from occlum_verify.toolchain._driver.command import main, main_cxx

__all__ = ["main", "main_cxx"]
