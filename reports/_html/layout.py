"""Places a small directed graph from the top down.

fast-sugiyama chooses the rows, the order within each and what lines up. It takes every box for a
point, so this gives the rows and columns their sizes. Graphviz would do both, but is a system
package or a wheel of 114 MB.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import groupby, pairwise
from typing import NamedTuple

import networkx
from fast_sugiyama import from_edges

Point = tuple[float, float]
Edge = tuple[int, int]

_ROW_GAP, _COLUMN_GAP, _MARGIN = 36, 22, 12


class Drawing(NamedTuple):
    width: float
    height: float
    corners: dict[int, Point]  # the top left of each box
    routes: dict[Edge, list[Point]]  # from an edge's source to its target


class _Cell(NamedTuple):
    column: tuple[int, float]  # a connected part of the graph, and a place across it
    row: int


def arrange(sizes: dict[int, Point], edges: list[Edge]) -> Drawing:
    """`sizes` has each box's width and height. Boxes are numbered from 0 up, the entry lowest."""
    loops = [source for source, target in edges if source == target]
    downward = _turned_down(sizes, edges)
    cells, chains = _grid(sizes, downward)
    size = {node: sizes.get(node, (0, 0)) for node in cells}
    room = {node: size[node][0] + _COLUMN_GAP * (3 if node in loops else 1) for node in cells}
    centre = _centres(cells, room)
    tops: list[float] = [_MARGIN]
    for row in range(max(cell.row for cell in cells.values()) + 1):
        tallest = max((size[node][1] for node in cells if cells[node].row == row), default=0)
        tops.append(tops[-1] + tallest + _ROW_GAP)
    links = [(edge, link) for edge, chain in chains.items() for link in pairwise(chain)]

    def port(node: int, side: int, edge: Edge) -> float:
        """Spreads the edges that meet one side of a box, in the order of their other ends."""
        meeting = sorted((centre[link[1 - side]], e) for e, link in links if link[side] == node)
        place = [e for _, e in meeting].index(edge) + 1
        return centre[node] + size[node][0] * 0.6 * (place / (len(meeting) + 1) - 0.5)

    routes: dict[Edge, list[Point]] = {}
    for edge, (first, *between, last) in chains.items():
        route: list[Point] = []
        for node, x in [(first, port(first, 0, edge)), *((each, centre[each]) for each in between)]:
            row = cells[node].row
            route += [(x, tops[row] + size[node][1]), (x, tops[row + 1] - _ROW_GAP)]
        route = list(dict.fromkeys([*route, (port(last, 1, edge), tops[cells[last].row])]))
        routes[edge] = route if downward[edge] == edge else route[::-1]
    for node in loops:
        right, top = centre[node] + size[node][0] / 2, tops[cells[node].row] + 8
        bottom, far = top + size[node][1] - 16, right + _COLUMN_GAP - 4
        routes[node, node] = [(right, bottom), (far, bottom), (far, top), (right, top)]

    corners = {node: (centre[node] - size[node][0] / 2, tops[cells[node].row]) for node in sizes}
    width = max(centre[node] + room[node] / 2 for node in cells)
    return Drawing(width, tops[-1] - _ROW_GAP + _MARGIN, corners, routes)


def _turned_down(nodes: Collection[int], edges: list[Edge]) -> dict[Edge, Edge]:
    """Reverses the edges that close a cycle. The library would not keep the entry on top."""
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    graph.add_nodes_from(sorted(nodes))
    graph.add_edges_from(edges)
    finished = {node: number for number, node in enumerate(networkx.dfs_postorder_nodes(graph))}
    return {(a, b): (a, b) if finished[a] > finished[b] else (b, a) for a, b in edges if a != b}


def _grid(
    boxes: Collection[int], downward: dict[Edge, Edge]
) -> tuple[dict[int, _Cell], dict[Edge, list[int]]]:
    """The cell of each box and waypoint, and each edge's way down. Waypoints are negative."""
    joined = sorted({box for edge in downward.values() for box in edge})
    # Numbered with no gaps, since the library numbers its waypoints from their count up. Its
    # default ranking, network simplex, ran without end on 2 of 300 random graphs.
    numbered = [(joined.index(upper), joined.index(lower)) for upper, lower in downward.values()]
    parts = from_edges(numbered, vertex_spacing=10, ranking_type="up") if numbered else []
    cells = {box: _Cell((len(parts) + box, 0), 0) for box in boxes}  # until an edge places it
    below: dict[int, list[int]] = defaultdict(list)
    for part, (positions, _, _, links) in enumerate(parts):
        heights = sorted({y for _, (_, y) in positions}, reverse=True)
        nodes: dict[int | str, int] = dict(enumerate(joined))
        for number, (x, y) in positions:
            cells[nodes.setdefault(number, -len(cells))] = _Cell((part, x), heights.index(y))
        for upper, lower in links or ():
            below[nodes[upper]].append(nodes[lower])

    ways: dict[Edge, list[list[int]]] = defaultdict(list)
    for box in boxes:
        for way in ([box, first] for first in below[box]):
            while way[-1] < 0:
                way += below[way[-1]]
            ways[box, way[-1]].append(way)
    return cells, {edge: ways[ends].pop() for edge, ends in downward.items()}


def _centres(cells: dict[int, _Cell], room: dict[int, float]) -> dict[int, float]:
    """Halfway between packing the columns to the left and packing them to the right."""

    def packed(backwards: bool) -> dict[int, float]:
        centre: dict[int, float] = {}
        taken: dict[int, float] = defaultdict(float)  # by row
        x = 0.0
        ordered = sorted(cells, key=cells.__getitem__, reverse=backwards)
        for _, members in groupby(ordered, lambda node: cells[node].column):
            column = list(members)
            x = max(x, *(taken[cells[node].row] + room[node] / 2 for node in column))
            for node in column:
                centre[node], taken[cells[node].row] = x, x + room[node] / 2
        return centre

    left, right = packed(False), packed(True)
    width = max(left[node] + room[node] / 2 for node in cells)
    return {node: (left[node] + width - right[node]) / 2 for node in cells}
