"""Measures and places one of a survey's control-flow graphs, for templates/graph.html to draw."""

from itertools import pairwise
from typing import Any, NamedTuple

from occlum_verify.common.escape import printable
from occlum_verify.reports._html.layout import Point, arrange

_CHARACTER, _LINE, _PADDING = 7.3, 18, 8  # pixels, for the 12-pixel font in report.css
_LONGEST = 72


class Line(NamedTuple):
    address: str
    text: str
    note: str
    mark: str
    top: int  # within its block


class Block(NamedTuple):
    lines: list[Line]
    corner: Point
    size: Point


class Arrow(NamedTuple):
    marked: bool
    path: str


class Figure(NamedTuple):
    name: str
    total_blocks: int
    width: int
    height: int
    blocks: list[Block]
    arrows: list[Arrow]  # the marked ones last, so that they lie on top
    line_height: int = _LINE
    padding: int = _PADDING


def figure(graph: dict[str, Any]) -> Figure:
    place = {block["address"]: index for index, block in enumerate(graph["blocks"])}
    lines = [[_line(*each) for each in enumerate(block["lines"])] for block in graph["blocks"]]
    sizes = dict(enumerate(map(_size, lines)))
    marked = {(place[e["from"]], place[e["to"]]): e["marked"] for e in graph["edges"]}
    drawing = arrange(sizes, list(marked))
    return Figure(
        graph["name"],
        graph["total_blocks"],
        round(drawing.width),
        round(drawing.height),
        [Block(lines[index], drawing.corners[index], size) for index, size in sizes.items()],
        sorted(Arrow(marked[edge], _path(drawing.routes[edge])) for edge in marked),
    )


def _line(number: int, line: dict[str, Any]) -> Line:
    address = "" if line["address"] is None else f"{line['address']:#x}  "
    note = f"  \u2190 {printable(line['note'])}" if line["note"] else ""
    top = _PADDING // 2 + number * _LINE
    return Line(address, _cut(printable(line["text"])), _cut(note), line["mark"] or "plain", top)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "\u2026"


def _size(lines: list[Line]) -> Point:
    longest = max(len(line.address + line.text + line.note) for line in lines)
    return longest * _CHARACTER + 2 * _PADDING, len(lines) * _LINE + _PADDING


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
