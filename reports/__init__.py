"""Results as text, JSON, SARIF, JUnit, annotations and HTML. Nothing here parses a binary.

The formats are public. The Python is private: `__all__` is for the sibling packages.
"""

from occlum_verify.reports._formats import format_of, render, render_html, render_rule, to_json
from occlum_verify.reports._results import (
    COUNT_TITLES,
    Result,
    byte_size,
    exit_status,
    facts,
    problem_count,
    source_place,
)
from occlum_verify.reports._text import (
    BLUE,
    BOLD,
    CYAN,
    DIM,
    GREEN,
    RED,
    Style,
    error_line,
    render_text,
)

__all__ = [
    "BLUE",
    "BOLD",
    "COUNT_TITLES",
    "CYAN",
    "DIM",
    "GREEN",
    "RED",
    "Result",
    "Style",
    "byte_size",
    "error_line",
    "exit_status",
    "facts",
    "format_of",
    "problem_count",
    "render",
    "render_html",
    "render_rule",
    "render_text",
    "source_place",
    "to_json",
]
