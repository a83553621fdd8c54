"""Finds a file's landing pads, which only its exception tables name."""

import re

# A table of call sites, as gcc and as LLVM label it. Each site has four fields.
_CALL_SITES = r"(?m)^\.L(?:LSDACSB|cst_begin)\w*:.*\n((?:(?!\.L).*\n)*)"
_FIELD = r"(?m)^\s*\.(?:uleb128|long|byte)\s+([\w.$]+)"
_PAD = 2  # after the site's start and length, and before its action


def landing_pads(text: str) -> set[str]:
    if ".gcc_except_table" not in text:
        return set()
    tables = (re.findall(_FIELD, table) for table in re.findall(_CALL_SITES, text))
    return {field for fields in tables for field in fields[_PAD::4] if not field[0].isdigit()}
