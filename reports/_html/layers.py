"""Places a small directed graph in layers, from the top down, so that a page needs no Graphviz."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import networkx

Point = tuple[float, float]
Edge = tuple[int, int]

_ROW_GAP, _COLUMN_GAP, _MARGIN = 36, 22, 12
_SPREAD = 0.8  # below 1, it pulls long chains back to the middle


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    corners: dict[int, Point]  # the top left of each box
    routes: dict[Edge, list[Point]]  # from an edge's source to its target


def arrange(sizes: dict[int, Point], edges: list[Edge]) -> Drawing:
    """`sizes` has each box's width and height. Boxes are numbered from 0 up, the entry lowest."""
    loops = [edge for edge in edges if edge[0] == edge[1]]
    upward = _back_edges(list(sizes), edges)
    downward = {e: (e[1], e[0]) if e in upward else e for e in edges if e[0] != e[1]}
    graph: networkx.DiGraph[int] = networkx.DiGraph(list(downward.values()))
    graph.add_nodes_from(sizes)
    rows = [sorted(row) for row in networkx.topological_generations(graph)]
    rank = {node: number for number, row in enumerate(rows) for node in row}
    for node in rows[0][1:]:  # a second way in, such as a label, stands right above where it leads
        rank[node] = min((rank[target] for target in graph[node]), default=1) - 1
    rows = [[node for node in sorted(sizes) if rank[node] == number] for number in range(len(rows))]

    # An edge that spans rows gets a box of no width in each, so that it crosses no real one.
    width = {node: size[0] for node, size in sizes.items()}
    chains: dict[Edge, list[int]] = {}
    for edge, (top, bottom) in downward.items():
        chains[edge] = [top]
        for row in rows[rank[top] + 1 : rank[bottom]]:
            waypoint = -len(width) - 1
            width[waypoint] = 0
            row.append(waypoint)
            chains[edge].append(waypoint)
        chains[edge].append(bottom)
    links = [(edge, link) for edge, chain in chains.items() for link in pairwise(chain)]
    room = {node: width[node] + (2 * _COLUMN_GAP if (node, node) in loops else 0) for node in width}
    centre = _centres(rows, room, [link for _, link in links])

    top_of: dict[int, float] = {}
    row_bottom: dict[int, float] = {}
    y: float = _MARGIN
    for row in rows:
        height = max(sizes[node][1] for node in row if node in sizes)
        top_of.update(dict.fromkeys(row, y))
        row_bottom.update(dict.fromkeys(row, y + height))
        y += height + _ROW_GAP

    def port(node: int, side: int, edge: Edge) -> float:
        """Spreads the edges that meet one side of a box, in the order of their other ends."""
        meeting = sorted((centre[link[1 - side]], e) for e, link in links if link[side] == node)
        place = [e for _, e in meeting].index(edge) + 1
        return centre[node] + width[node] * 0.6 * (place / (len(meeting) + 1) - 0.5)

    routes: dict[Edge, list[Point]] = {}
    for edge, (top, *between, bottom) in chains.items():
        x = port(top, 0, edge)
        route = [(x, top_of[top] + sizes[top][1]), (x, row_bottom[top])]
        for waypoint in between:
            route += [(centre[waypoint], edge_y[waypoint]) for edge_y in (top_of, row_bottom)]
        route.append((port(bottom, 1, edge), top_of[bottom]))
        route = list(dict.fromkeys(route))
        routes[edge] = route[::-1] if edge in upward else route
    for node, _ in loops:
        right, y_top = centre[node] + width[node] / 2, top_of[node] + 8
        y_bottom, far = y_top + sizes[node][1] - 16, right + _COLUMN_GAP - 4
        routes[node, node] = [(right, y_bottom), (far, y_bottom), (far, y_top), (right, y_top)]

    corners = {node: (centre[node] - width[node] / 2, top_of[node]) for node in sizes}
    total_width = max(centre[node] + room[node] / 2 for node in room) + _MARGIN
    return Drawing(total_width, y - _ROW_GAP + _MARGIN, corners, routes)


def _back_edges(nodes: list[int], edges: list[Edge]) -> set[Edge]:
    """The edges that close a cycle in a depth-first search; reversing them leaves none."""
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    graph.add_nodes_from(sorted(nodes))
    graph.add_edges_from(edges)
    finished = {node: number for number, node in enumerate(networkx.dfs_postorder_nodes(graph))}
    return {edge for edge in edges if finished[edge[1]] > finished[edge[0]]}


def _centres(rows: list[list[int]], width: dict[int, float], links: list[Edge]) -> dict[int, float]:
    """Sweeps down and up, moving each box towards the mean of its neighbours in the last row."""
    above, below = defaultdict(list), defaultdict(list)
    for top, bottom in links:
        above[bottom].append(top)
        below[top].append(bottom)
    centre = dict.fromkeys(width, 0.0)
    for order, neighbours in [(rows, above), (rows[::-1], below)] * 3 + [(rows, above)]:
        for row in order:
            wish = {}
            for node in row:
                others = neighbours[node] or [node]
                wish[node] = _SPREAD * sum(centre[other] for other in others) / len(others)
            row.sort(key=wish.__getitem__)
            centre[row[0]] = wish[row[0]]
            for left, node in pairwise(row):
                clear = centre[left] + (width[left] + width[node]) / 2 + _COLUMN_GAP
                centre[node] = max(wish[node], clear)
            drift = sum(centre[node] - wish[node] for node in row) / len(row)
            centre.update({node: centre[node] - drift for node in row})
    shift = _MARGIN - min(centre[node] - width[node] / 2 for node in width)
    return {node: x + shift for node, x in centre.items()}
