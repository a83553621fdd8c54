"""Lists the mutants of a source file: Cosmic Ray's operators, and four that take a check away."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import parso
from cosmic_ray.ast import ast_nodes
from cosmic_ray.operators.provider import OperatorProvider

# Of Cosmic Ray's eleven replacements for each operator, the one that is the likeliest slip.
_COMPARISONS = "Lt_LtE LtE_Lt Gt_GtE GtE_Gt Eq_NotEq NotEq_Eq Is_IsNot IsNot_Is"
_BINARY = "Add_Sub Sub_Add Mul_Add FloorDiv_Mul Mod_FloorDiv LShift_RShift RShift_LShift"
_BINARY += " BitAnd_BitOr BitOr_BitAnd BitXor_BitOr"
_OPERATORS = [
    OperatorProvider()[name]()
    for name in (
        *(f"ReplaceComparisonOperator_{pair}" for pair in _COMPARISONS.split()),
        *(f"ReplaceBinaryOperator_{pair}" for pair in _BINARY.split()),
        *(f"ReplaceUnaryOperator_Delete_{name}" for name in ("Not", "USub", "Invert")),
        *("ReplaceTrueWithFalse", "ReplaceFalseWithTrue", "ReplaceAndWithOr", "ReplaceOrWithAnd"),
        *("ReplaceBreakWithContinue", "ReplaceContinueWithBreak", "NumberReplacer"),
    )
]


class Mutant(NamedTuple):
    key: str  # file, function and the edited line; survivors.py follows it through edits
    path: str
    source: str


def _library_edits(node) -> Iterator[tuple[object, str]]:
    for operator in _OPERATORS:
        for index, _ in enumerate(operator.mutation_positions(node)):
            clone = copy.copy(node)
            if hasattr(node, "children"):
                clone.children = list(node.children)
            yield node, operator.mutate(clone, index).get_code().strip()


def _weakening_edits(node) -> Iterator[tuple[object, str]]:
    if node.type == "if_stmt":  # never take a branch
        for keyword, condition in zip(node.children, node.children[1:], strict=False):
            if keyword in ("if", "elif"):
                yield condition, "False"
    elif node.type in ("and_test", "or_test"):  # ignore one clause
        for clause in node.children[::2]:
            yield clause, "True" if node.type == "and_test" else "False"
    elif node.type == "simple_stmt" and _has_only_an_effect(node.children[0]):  # skip it
        yield node.children[0], "pass"
    elif node.type == "name" and node.value in ("min", "max", "any", "all"):
        yield node, {"min": "max", "max": "min", "any": "all", "all": "any"}[node.value]


def _has_only_an_effect(statement) -> bool:
    """A call, an update or a store. To skip a first assignment would only raise a NameError."""
    if statement.type == "expr_stmt":
        target, operator = statement.children[:2]
        return operator.type == "operator" and (operator != "=" or target.type == "atom_expr")
    return statement.type in ("atom_expr", "del_stmt")


def _is_annotation(node) -> bool:
    while node.parent is not None:
        before = node.get_previous_sibling()
        if before == "->" or (before == ":" and node.parent.type in ("tfpdef", "annassign")):
            return True
        node = node.parent
    return False


def mutants_of(path: str, source: str) -> Iterator[Mutant]:
    starts = [0, 0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    seen: Counter[str] = Counter()
    for visited in ast_nodes(parso.parse(source)):
        for node, new in [*_library_edits(visited), *_weakening_edits(visited)]:
            if _is_annotation(node):
                continue
            (first, column), (last, end_column) = node.start_pos, node.end_pos
            start, end = starts[first] + column, starts[last] + end_column
            before = source[starts[first] : start].lstrip()
            after = source[end : starts[last + 1]].partition("  #")[0].rstrip()
            scope = node.search_ancestor("funcdef")
            function = scope.name.value if scope else "<module>"
            key = " ".join(
                f"{path} {function}: {before}«{source[start:end]} → {new}»{after}".split()
            )
            seen[key] += 1
            key += f" #{seen[key]}" if seen[key] > 1 else ""
            yield Mutant(key, path, source[:start] + new + source[end:])
