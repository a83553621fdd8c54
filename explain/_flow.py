"""Functions and their control-flow graphs, with the paths to their faults marked."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice, pairwise
from typing import Any, NamedTuple

import networkx

from occlum_verify.explain._code import Code
from occlum_verify.explain._findings import diagnosis_of, position
from occlum_verify.verifier.report import Finding, Report

_FUNCTIONS_DRAWN, _BLOCKS_DRAWN, _PATHS_DRAWN = 30, 16, 20
_REACH = 16 << 10  # bytes on each side of a fault; a drawing looks no further
_LINES_IN_FULL = 12
_CAUSE_DRAWN = 5  # functions for each cause


class Function(NamedTuple):
    name: str
    start: int
    end: int


class Marks(NamedTuple):
    faults: dict[int, str]  # the rules, by position
    path: dict[int, str | None]  # a note, by position
    edges: set[tuple[int, int]]


def function_at(code: Code, at: int) -> Function:
    """With no symbol, what lies between the `jmp`s, or other dead ends, that precede labels."""
    program = code.program
    if symbol := code.symbols.at(program.address + at):
        return Function(symbol.name, symbol.start - program.address, symbol.end - program.address)

    def begins(label: int) -> bool:
        previous = code.previous(label)
        returns_here = previous is not None and previous[1].instruction.mnemonic == "call"
        return previous is None or not (previous[1].falls_through or returns_here)

    start, end = at, code.next_label(at + 1)
    while start > 0 and not (program.is_label(start) and begins(start)):
        start -= 1
    while end < program.size and not begins(end):
        end = code.next_label(end + 1)
    return Function(f"{program.address + start:#x}", start, end)


def functions_named(code: Code, name: str) -> list[Function]:
    """`name` is a symbol, which static functions may share, or an address such as 0x1040."""
    base = code.program.address
    addresses = [address for each, address in code.symbols.names() if each == name]
    with suppress(ValueError):
        if not addresses and name.startswith("0x"):
            addresses.append(int(name, 16))
    inside = [address - base for address in addresses if 0 <= address - base < code.program.size]
    return sorted({function_at(code, at) for at in inside}, key=lambda each: each.start)


def marks_of(code: Code, report: Report, function: Function) -> Marks:
    marks = Marks({}, {}, set())
    for finding in report.findings:
        at = position(code, finding)
        if at is None or not function.start <= at < function.end:
            continue
        marks.faults[at] = ", ".join(filter(None, (marks.faults.get(at), finding.rule)))
        if len(marks.faults) <= _PATHS_DRAWN:
            trail = diagnosis_of(code, finding).trail or []
            marks.path.update({step: marks.path.get(step) or note for step, note in trail})
            marks.edges.update(pairwise(step for step, _ in trail))
    return marks


def graph_of(code: Code, function: Function, marks: Marks) -> "networkx.DiGraph[int]":
    """Each node is a basic block's first position and has its `positions`; an edge has `marked`.

    A call leads to the label after it. A fault that is no instruction is a block of its own.
    """
    program = code.program
    successors: dict[int, list[int]] = {at: [] for at in marks.faults}
    for at, shape in code.instructions(function.start, function.end):
        calls = shape.instruction.mnemonic == "call"
        successors[at] = [at + shape.length] if shape.falls_through or calls else []
        if shape.direct and not calls:
            successors[at].append(shape.target(program.code, at))

    graph: networkx.DiGraph[int] = networkx.DiGraph()
    block: list[int] = []
    for at in sorted(successors):
        last = program.shape_at(block[-1]) if block else None
        straight = last is not None and last.falls_through and successors[block[-1]] == [at]
        if not straight or program.starts_block(at) or program.shape_at(at) is None:
            block = []
            graph.add_node(at, positions=block)
        block.append(at)
    for start, positions in blocks_of(graph).items():
        for target in successors[positions[-1]]:
            if target in graph:
                graph.add_edge(start, target, marked=(positions[-1], target) in marks.edges)
    return graph


def blocks_of(graph: "networkx.DiGraph[int]") -> dict[int, list[int]]:
    return {node: graph.nodes[node]["positions"] for node in graph}


def faulty_functions(code: Code, report: Report) -> tuple[list[dict[str, Any]], int]:
    """A drawing's worth of plain data for each, and the number of those left out."""
    functions: list[tuple[Function, Finding, int]] = []
    located = [(at, each) for each in report.findings if (at := position(code, each)) is not None]
    for at, finding in sorted(located, key=lambda pair: pair[0]):
        if not functions or at >= functions[-1][0].end:
            functions.append((function_at(code, at), finding, at))
    # One uninstrumented library must not crowd out the other problems.
    seen: dict[str | None, int] = defaultdict(int)
    ranked = []
    for function, finding, at in functions:
        seen[finding.cause] += 1
        ranked.append(
            (finding.cause is not None and seen[finding.cause] > _CAUSE_DRAWN, at, function)
        )
    chosen = sorted(ranked)[:_FUNCTIONS_DRAWN]
    drawings = [_drawing(code, report, function, at) for _, at, function in chosen]
    return drawings, len(functions) - len(chosen)


def _drawing(code: Code, report: Report, function: Function, fault: int) -> dict[str, Any]:
    start, end = max(function.start, fault - _REACH), min(function.end, fault + _REACH)
    function = function._replace(start=start, end=end)
    marks = marks_of(code, report, function)
    graph = graph_of(code, function, marks)
    blocks = blocks_of(graph)
    seeds = [node for node in blocks if not marks.faults.keys().isdisjoint(blocks[node])]
    seeds = seeds[:_PATHS_DRAWN]
    seeds += [node for node in blocks if not marks.path.keys().isdisjoint(blocks[node])]
    shown = set(blocks)
    if len(blocks) > _BLOCKS_DRAWN:  # the faults and paths, and then what is nearest to them
        layers = networkx.bfs_layers(graph.to_undirected(as_view=True), seeds)
        nearest = dict.fromkeys([*seeds, *(node for layer in layers for node in layer)])
        shown = set(islice(nearest, min(max(_BLOCKS_DRAWN, len(set(seeds))), 3 * _BLOCKS_DRAWN)))
    lines = {node: list(_lines(code, blocks[node], marks)) for node in sorted(shown)}
    return _plain(code, function, graph, lines)


def whole_drawing(code: Code, report: Report, function: Function) -> dict[str, Any]:
    marks = marks_of(code, report, function)
    graph = graph_of(code, function, marks)
    blocks = blocks_of(graph)
    lines = {node: [_line(code, at, marks) for at in blocks[node]] for node in blocks}
    return _plain(code, function, graph, lines)


def _plain(
    code: Code,
    function: Function,
    graph: "networkx.DiGraph[int]",
    shown: dict[int, list[dict[str, Any]]],
) -> dict[str, Any]:
    base = code.program.address
    return {
        "name": function.name,
        "total_blocks": len(graph),
        "blocks": [{"address": base + node, "lines": lines} for node, lines in shown.items()],
        "edges": [
            {"from": base + source, "to": base + target, "marked": graph[source][target]["marked"]}
            for source, target in graph.edges
            if source in shown and target in shown
        ],
    }


def _lines(code: Code, positions: list[int], marks: Marks) -> Iterator[dict[str, Any]]:
    """A long block keeps its ends, and the lines around those that a finding speaks of."""
    noted = [n for n, at in enumerate(positions) if at in marks.faults or marks.path.get(at)]
    kept = {
        n + near for n in (1, *noted[:_LINES_IN_FULL], len(positions) - 2) for near in (-1, 0, 1)
    }
    numbered = groupby(enumerate(positions), lambda pair: pair[0] in kept)
    for keep, pairs in numbered:
        run = [at for _, at in pairs]
        if not keep and len(run) > 1 and len(positions) > _LINES_IN_FULL:
            mark = "path" if run[0] in marks.path else None
            yield {"address": None, "text": f"... {len(run):,} more", "mark": mark, "note": None}
        else:
            yield from (_line(code, at, marks) for at in run)


def _line(code: Code, at: int, marks: Marks) -> dict[str, Any]:
    return {
        "address": code.program.address + at,
        "text": code.text(at),
        "mark": "fault" if at in marks.faults else "path" if at in marks.path else None,
        "note": marks.faults.get(at) or marks.path.get(at),
    }
