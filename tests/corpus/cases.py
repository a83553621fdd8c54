"""Reads the corpus (README.md has the format), builds its programs and judges a report."""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.corpus import matrices
from tests.support import elf

_RULES = [
    "not-elf wrong-elf-kind malformed-elf not-sandboxed policy-note dynamic-linking segment-layout"
    " code-segment data-segment entry-not-label limit-exceeded profile-mismatch"
    " policy-mismatch piece-table",
    "undecodable leaves-code overlap too-many-encodings",
    "forbidden-instruction ambiguous-encoding lifter-disagrees",
    "return-instruction memory-indirect-transfer unguarded-transfer piece-boundary label-spacing",
    "unproven-access stack-pointer absolute-address vector-index address-size segment-access"
    " rip-relative bit-offset control-stack analysis-budget",
]
STAGES = {rule: stage for stage, rules in enumerate(_RULES) for rule in rules.split()}
# An entry for gs that has none of these (0x24 is a base of %rsp, 0xe8 a call)
# must get the same verdicts under policy 2.
_DIFFERS_IN_POLICY_2 = re.compile(
    r"%[re]?sp|\b[re]sp\b|r15|push|pop[fqw ]|call|ret|leave|enter|0x24|xe8|^. ?@", re.M
)


@dataclass(frozen=True)
class Family:
    """One `==` entry, in one profile."""

    name: str
    profile: str
    rule: str | None
    body: str


@dataclass(frozen=True)
class Program:
    name: str
    profile: str
    rule: str | None  # None: it must be approved
    source: str
    file: bytes
    here: int | None


@cache
def families() -> tuple[Family, ...]:
    paths = sorted(Path(__file__).with_name("cases").glob("*.txt"))
    texts = {path.stem: path.read_text() for path in paths} | {"matrices": matrices.text()}
    return tuple(family for topic, text in texts.items() for family in parse(topic, text))


def parse(topic: str, text: str) -> Iterator[Family]:
    text = re.sub(r"^#.*\n", "", text, flags=re.MULTILINE)
    for entry in re.split(r"^== ", text, flags=re.MULTILINE)[1:]:
        header, _, body = entry.partition("\n")
        name, profiles, verdict = header.split()
        rule = None if verdict == "accept" else verdict
        paired = bool(re.search(r"^[-+] ", body, re.MULTILINE))
        if paired != (rule in STAGES) or profiles not in ("both", *elf.NOTES):
            raise ValueError(f"{topic}/{name}: an unknown rule or profile, or a twin amiss")
        chosen = list(elf.PROFILES) if profiles == "both" else [profiles]
        if "gs" in chosen and not _DIFFERS_IN_POLICY_2.search(body):
            chosen.append("gs2")
        if profiles == "gs2" and topic == "policy2" and "@ " not in body:
            chosen.append("vault")
        for profile in chosen:
            yield Family(f"{topic}/{name}.{profile}", profile, rule, body)


def _variants(body: str) -> Iterator[str]:
    loop = re.compile(r"^for ([\w ]+):(.*\n(?: .*\n)*)", re.MULTILINE)
    choices = []
    for names, listed in loop.findall(body):
        values = listed.split("|") if "|" in listed else listed.split()
        rows = [" ".join(value.split()).split(" / ") for value in values]
        choices.append([list(zip(names.split(), row, strict=True)) for row in rows])
    template = loop.sub("", body)
    for choice in itertools.product(*choices):
        text = template
        for name, value in itertools.chain(*choice):
            text = text.replace(f"<{name}>", value)
        yield text


def _side(text: str, mark: str) -> str:
    lines = [line.removeprefix(mark) for line in text.splitlines()]
    return "\n".join(line for line in lines if line and not line.startswith(("- ", "+ ")))


def _edited(built: elf.Assembled, family: Family, edits: Sequence[str]) -> bytes:
    profile, table = family.profile, None
    image = elf.Image.of(built.code, profile)
    if family.name.startswith("pieces/"):
        table = image.add_pieces(elf.marked_table(built.symbols), profile)
    if not edits:
        return bytes(image)
    scope = vars(elf) | {"image": image, "profile": profile, "size": None, "table": table}
    scope |= {"code": image.code, "data": image.data, "policy": image.note}
    exec("\n".join(edits), scope)
    return bytes(image)[: scope["size"]]


def programs(family: Family) -> list[Program]:
    """Every program of a family, each malicious one followed by its twin."""
    sources = []
    for number, text in enumerate(_variants(family.body)):
        sources.append((f"{family.name}.{number}", family.rule, _side(text, "- ")))
        if family.rule:
            sources.append((f"{family.name}.{number}.twin", None, _side(text, "+ ")))
    edit = re.compile(r"^@ (.*)$", re.MULTILINE)
    snippets = [edit.sub("", source) for _, _, source in sources]
    return [
        Program(
            name,
            family.profile,
            rule,
            source,
            _edited(built, family, edit.findall(source)),
            built.symbols.get("here"),
        )
        for (name, rule, source), built in zip(
            sources, elf.assemble_with_symbols(snippets, family.profile), strict=True
        )
    ]


def complaint(program: Program, report) -> str | None:
    """What is wrong with this report on this program, if anything."""
    if program.rule is None:
        claimed = report.policy_version, elf.PROFILES.get(report.profile)
        if not report.approved or claimed != elf.NOTES[program.profile]:
            return f"must be approved for {program.profile}"
        return None
    if report.approved:
        return f"WRONG APPROVAL: must be rejected by {program.rule}"
    addresses = [finding.address for finding in report.findings if finding.rule == program.rule]
    if not addresses:
        return f"must be rejected by {program.rule}"
    if program.here is not None and program.here not in addresses:
        return f"{program.rule} must fire at {program.here:#x}"
    for finding in report.findings:
        if finding.stage != STAGES[finding.rule] or " " not in finding.message:
            return f"{finding.rule} has the wrong stage or no reason"
        if finding.stage >= 1 and finding.address is None:
            return f"{finding.rule} does not say where"
    return None


def main(directory: str | None = None, part_of_name: str = "") -> None:
    chosen = [family for family in families() if part_of_name in family.name]
    built = [program for family in chosen for program in programs(family)]
    if directory:
        for program in built:
            path = Path(directory, f"{program.name}.elf")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(program.file)
    entries = Counter(rule for _, rule in {(f.name.rpartition(".")[0], f.rule) for f in chosen})
    files = Counter(rule for _, rule in {(program.file, program.rule) for program in built})
    print(f"{'verdict':26}{'entries':>8}{'distinct files':>16}")
    for rule in filter(files.get, STAGES):
        print(f"{rule:26}{entries[rule]:8}{files[rule]:16}")
    malicious = entries.total() - entries[None], files.total() - files[None]
    print(f"{'all malicious':26}{malicious[0]:8}{malicious[1]:16}")
    print(f"{'approved, twins included':26}{entries[None]:8}{files[None]:16}")


if __name__ == "__main__":
    main(*sys.argv[1:])
