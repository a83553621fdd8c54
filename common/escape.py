"""Keeps text from a binary or a file name from acting on whatever displays it."""


def printable(text: str) -> str:
    """`text` on one line, with control, bidirectional and unencodable characters spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    # CI runners obey "##[command]" anywhere in a log line, and "::command" at its start.
    if text.lstrip().startswith("::"):
        text = text.replace(":", r"\x3a", 1)
    return text.replace("##[", r"##\x5b").replace("##vso[", r"##vso\x5b")
