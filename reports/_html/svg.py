"""Draws one of a survey's control-flow graphs as inline SVG."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from occlum_verify.common.escape import markup, printable
from occlum_verify.reports._html.layers import Point, arrange

_CHARACTER, _LINE, _PADDING = 7.3, 18, 8  # pixels, for the 12-pixel font in report.css
_LONGEST = 72
_LEAST_SCALE = 0.6  # a wide drawing shrinks so far, and then scrolls


def draw_graph(graph: dict[str, Any], number: int) -> str:
    """`number` keeps the IDs of a page's drawings apart."""
    blocks = graph["blocks"]
    place = {block["address"]: index for index, block in enumerate(blocks)}
    sizes = {index: _size(block["lines"]) for index, block in enumerate(blocks)}
    marked = {(place[e["from"]], place[e["to"]]): e["marked"] for e in graph["edges"]}
    drawing = arrange(sizes, list(marked))
    width, height = f"{drawing.width:.0f}", f"{drawing.height:.0f}"
    parts = [
        f'<svg class="graph" role="img" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" style="min-width:{drawing.width * _LEAST_SCALE:.0f}px"'
        f' aria-label="Control-flow graph of {markup(graph["name"])}"><defs>'
    ]
    for kind in ("plain", "marked"):
        parts.append(
            f'<marker id="{kind}{number}" class="{kind}" viewBox="0 0 10 10" refX="9" refY="5"'
            ' markerUnits="userSpaceOnUse" markerWidth="10" markerHeight="10" orient="auto">'
            '<path d="M0 0L10 5L0 10z"/></marker>'
        )
    parts.append("</defs>")
    for edge in sorted(marked, key=marked.__getitem__):
        kind = "marked" if marked[edge] else "plain"
        path = _path(drawing.routes[edge])
        parts.append(f'<path class="edge {kind}" d="{path}" marker-end="url(#{kind}{number})"/>')
    for index, block in enumerate(blocks):
        parts += _block(block["lines"], drawing.corners[index], sizes[index])
    return "".join(parts) + "</svg>"


def _columns(line: dict[str, Any]) -> tuple[str, str, str]:
    address = "" if line["address"] is None else f"{line['address']:x}  "
    note = f"  \u2190 {printable(line['note'])}" if line["note"] else ""
    note = note if len(note) <= _LONGEST else note[: _LONGEST - 1] + "\u2026"
    return address, printable(line["text"])[:_LONGEST], note


def _size(lines: list[dict[str, Any]]) -> Point:
    longest = max(len("".join(_columns(line))) for line in lines)
    return longest * _CHARACTER + 2 * _PADDING, len(lines) * _LINE + _PADDING


def _block(lines: list[dict[str, Any]], corner: Point, size: Point) -> Iterator[str]:
    marks = {line["mark"] for line in lines}
    kind = "fault" if "fault" in marks else "path" if "path" in marks else "plain"
    yield f'<g class="block {kind}" transform="translate({corner[0]:.1f} {corner[1]:.1f})">'
    yield f'<rect class="box" width="{size[0]:.1f}" height="{size[1]:.1f}" rx="5"/>'
    for number, line in enumerate(lines):
        top = _PADDING // 2 + number * _LINE
        mark = markup(line["mark"] or "plain")
        if line["mark"]:
            band = f'x="1" y="{top}" width="{size[0] - 2:.1f}" height="{_LINE}"'
            yield f'<rect class="band {mark}" {band}/>'
        address, text, note = map(markup, _columns(line))
        yield (
            f'<text class="{mark}" x="{_PADDING}" y="{top + 13}"><tspan class="address">{address}'
            f'</tspan>{text}<tspan class="note">{note}</tspan></text>'
        )
    yield "</g>"


def _path(route: list[Point]) -> str:
    steps = [f"M{route[0][0]:.1f} {route[0][1]:.1f}"]
    for (x0, y0), (x1, y1) in pairwise(route):
        if x0 == x1 or y0 == y1:
            steps.append(f"L{x1:.1f} {y1:.1f}")
        else:  # ends with a straight piece, which turns the arrowhead to face the box
            middle, near = (y0 + y1) / 2, y1 - (8 if y1 > y0 else -8)
            steps.append(f"C{x0:.1f} {middle:.1f} {x1:.1f} {y0 + (near - y0) / 3:.1f}")
            steps.append(f" {x1:.1f} {near:.1f}V{y1:.1f}")
    return "".join(steps)
