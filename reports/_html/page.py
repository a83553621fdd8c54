"""The report as one page that has no script and loads nothing.

This only formats plain data. Whatever parses the binary is in `explain`.
"""

from functools import cache
from typing import Any

import jinja2

from occlum_verify.common.escape import printable
from occlum_verify.common.version import VERSION
from occlum_verify.explain import rules
from occlum_verify.reports import _results
from occlum_verify.reports._results import Result


def render_html(result: Result, survey: dict[str, Any] | None = None) -> str:
    """Without a survey, the page has the verdict and the findings only."""
    figures = []
    if survey is not None and survey["graphs"]:
        from occlum_verify.reports._html.figures import figure  # networkx is slow to import

        figures = [figure(graph) for graph in survey["graphs"]]
    return _template().render(result=result, survey=survey, figures=figures)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_spelled_out,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(hex=hex, grouped="{:,}".format)
    environment.globals.update(version=VERSION, rules=rules(), words=_results)
    return environment.get_template("report.html")


def _spelled_out(value: object) -> object:
    """Escaping leaves control and bidirectional characters. A macro's output is markup already."""
    return value if hasattr(value, "__html__") else printable(str(value))
