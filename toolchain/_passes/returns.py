"""Replaces each `ret`, and gives each call the label that its callee's return needs.

A function is closed when every call that can reach it is in sight. If those are few, it returns by
comparing its return address with theirs and jumping directly, and their sites need no label.

A return that is seldom run, or is a small part of what its function costs, is shared with others.
That saves room, and makes its target harder to predict.

Needs: every call and jump of the program, since it counts them.
Gives: no `ret`. Every call and return is a sequence. Global functions that need it are `labelled`.
"""

from occlum_verify.toolchain._analysis.calls import CallGraph, Site, quick_returns
from occlum_verify.toolchain._ir.directives import Directive, Label, Note
from occlum_verify.toolchain._ir.guards import LABEL, guarded
from occlum_verify.toolchain._ir.insn import CALL, Insn, make
from occlum_verify.toolchain._ir.isa import CX, R10, R11
from occlum_verify.toolchain._ir.operands import R64, Destination, relative
from occlum_verify.toolchain._ir.unit import Block, Function, Program, Unit
from occlum_verify.toolchain._target import Target

_MAX_SLOW_SITES = 2  # more compares than this take more room than labels and a shared return

_Direct = dict[Function, list[Site]]  # the functions that return by compares, and to where


def run(program: Program) -> None:
    graph = CallGraph(program.units, program.exported)
    for block in graph.public:
        block.labelled = True
    slow = {each for each in graph.returning if not each.written and not quick_returns(each)}
    direct = {
        function: sites
        for function, sites in graph.return_sites.items()
        if sites is not None
        and not function.written
        and (len(sites) <= _MAX_SLOW_SITES or function not in slow)
    }
    names: dict[Site, str] = {}
    for function in graph.returning:
        for site in direct.get(function, ()):
            names.setdefault(site, f".Lreturn{len(names)}")
    _finish_calls(graph, direct, names, across_files=len(program.units) > 1)

    target = program.target
    shared: dict[tuple[Unit, str], list[Block]] = {}
    for count, (function, blocks) in enumerate(graph.returning.items()):
        name = f".Lleave{count}"
        if function in direct:
            _place(blocks, _direct_return([names[site] for site in direct[function]]), name)
        elif function.written:
            _place(blocks, _guarded_return(target, R11, R10), name)
        elif function not in slow:
            _place(blocks, _guarded_return(target, CX, R11), name)
        elif function.unit.in_libc:
            for block in blocks:
                block.body[-1] = make("jmp", Destination("__occlum_return"))
        else:
            for block in blocks:  # within a section, so that the linker can still drop one
                shared.setdefault((function.unit, block.section), []).append(block)
    for count, blocks in enumerate(shared.values()):
        _place(blocks, _guarded_return(target, CX, R11), f".Lshared{count}")


def _finish_calls(
    graph: CallGraph, direct: _Direct, names: dict[Site, str], *, across_files: bool
) -> None:
    # A site needs a label if the function that it calls, or one that this jumps to, is not direct.
    indirect = [each for each in graph.returning if each not in direct] + list(graph.escaping)
    needs_label = graph.with_tail_callers(indirect)
    returns = graph.with_tail_callers([*graph.returning, *graph.escaping])
    for function, sites in graph.calls.items():
        last = [LABEL] if function in needs_label else [] if function in returns else [make("ud2")]
        for block, position in sites:
            call = block.body[position]
            site: list[Note] = []
            if name := names.get((block, position)):
                if across_files:
                    site = [Directive(".globl", name), Directive(".hidden", name)]
                site.append(Label(name))
            block.body[position] = call.done_by(*call.code, *site, *last)
    labelled: dict[Insn, Insn] = {}
    for block, position in graph.other_calls:
        call = block.body[position]
        if call.kind != CALL or not _ends(block, position):
            if call not in labelled:
                labelled[call] = call.done_by(*call.code, LABEL)
            block.body[position] = labelled[call]


def _ends(block: Block, position: int) -> bool:
    """Whether gcc put nothing after this call, and so knows that it does not return."""
    return position + 1 == len(block.body) and not block.next and not block.function.written


def _guarded_return(target: Target, address: int, scratch: int) -> list[Insn]:
    return [make("pop", R64[address]), *guarded(target, "jmp", address, scratch)]


def _direct_return(sites: list[str]) -> list[Insn]:
    if not sites:
        return [make("ud2")]
    code = [make("pop", R64[CX])]
    for site in sites[:-1]:
        code += [make("lea", relative(site), R64[R11]), make("cmp", R64[R11], R64[CX])]
        code.append(make("je", Destination(site)))
    return [*code, make("jmp", Destination(sites[-1]))]


def _place(blocks: list[Block], code: list[Insn], name: str) -> None:
    """The first return, which gcc lays out as the likeliest, holds the sequence for them all."""
    ret = make("ret")
    share = len(blocks) > 1 and len(code) > 2
    for block in blocks:
        if not share:
            block.body[-1] = ret.done_by(*code)
        elif block is blocks[0]:
            block.body[-1] = ret.done_by(Label(name), *code)
        else:
            block.body[-1] = ret.done_by(make("jmp", Destination(name)))
