"""What occlum-inspect shows of a file, as plain data. This parses the file: run it in a worker."""

import hashlib
from collections.abc import Iterator
from typing import Any

from occlum_verify import signing
from occlum_verify.disasm import policy
from occlum_verify.disasm.layout import PF_R, PF_W, PF_X, PT_LOAD, Layout
from occlum_verify.explain import _census
from occlum_verify.explain._findings import open_code
from occlum_verify.explain._sections import Sections
from occlum_verify.verifier.report import Report
from occlum_verify.verifier.stages import Outcome, check


def survey(data: bytes, report: Report, outcome: Outcome | None = None) -> dict[str, Any]:
    """The overview, and the faulty functions' graphs. `outcome` saves checking the file again."""
    from occlum_verify.explain import _flow  # networkx is slow to import

    outcome = outcome or check(data)
    code = open_code(Sections(data), outcome)
    graphs, omitted = _flow.faulty_functions(code, report) if code else ([], 0)
    return {**overview(data, report, outcome), "graphs": graphs, "graphs_omitted": omitted}


def overview(data: bytes, report: Report, outcome: Outcome) -> dict[str, Any]:
    layout, code = outcome.layout, open_code(Sections(b""), outcome)  # counting needs no names
    return {
        "size": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
        "entry": layout.entry if layout else None,
        "memory": list(_memory(layout)) if layout else [],
        "signature": _signature(data),
        "counts": _census.count(code, report) if code else None,
    }


def _memory(layout: Layout) -> Iterator[dict[str, Any]]:
    """The segments, and the unmapped pages between them."""
    end = None
    for number, load in enumerate(each for each in layout.headers if each.type == PT_LOAD):
        first_page = load.vaddr - load.vaddr % policy.PAGE
        if end is not None and end < first_page:
            kind = "guard" if number == 1 else "gap"
            yield {"kind": kind, "start": end, "end": first_page, "flags": "---"}
        bits = ((PF_R, "r"), (PF_W, "w"), (PF_X, "x"))
        flags = "".join(letter if load.flags & bit else "-" for bit, letter in bits)
        end = load.vaddr + load.memsz
        yield {
            "kind": "data" if number else "code",
            "start": load.vaddr,
            "end": end,
            "flags": flags,
        }
        end += -end % policy.PAGE


def _signature(data: bytes) -> dict[str, Any] | None:
    claims = signing.read_signature(data)
    if claims is None:
        return None
    try:
        matches = signing.image_digest(data) == claims.digest
    except signing.Untrusted:
        matches = False
    return {**claims.to_dict(), "matches": matches}
