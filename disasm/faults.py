"""The rules, and breaches of them as plain values."""

from typing import NamedTuple

MAX_PER_RULE = 1000

_RULES_BY_STAGE = (
    "not-elf wrong-elf-kind malformed-elf not-sandboxed policy-note dynamic-linking segment-layout"
    " code-segment data-segment entry-not-label limit-exceeded profile-mismatch"
    " policy-mismatch piece-table",
    "undecodable leaves-code overlap too-many-encodings",
    "forbidden-instruction ambiguous-encoding lifter-disagrees",
    "return-instruction memory-indirect-transfer unguarded-transfer piece-boundary label-spacing",
    "unproven-access stack-pointer absolute-address vector-index address-size segment-access"
    " rip-relative bit-offset control-stack analysis-budget",
)
STAGES = {rule: stage for stage, rules in enumerate(_RULES_BY_STAGE) for rule in rules.split()}

Breach = tuple[str, str]  # a rule and a message, not yet tied to an address


class Fault(NamedTuple):
    rule: str
    address: int | None
    message: str


class Faults:
    """Keeps the first MAX_PER_RULE faults of each rule, and counts the rest."""

    def __init__(self) -> None:
        self.kept: list[Fault] = []
        self.omitted = 0
        self._counts = dict.fromkeys(STAGES, 0)

    def add(self, rule: str, address: int | None, message: str) -> None:
        if self._counts[rule] < MAX_PER_RULE:
            self._counts[rule] += 1
            self.kept.append(Fault(rule, address, message))
        else:
            self.omitted += 1


class Refused(Exception):
    """The file cannot be checked any further."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(fault.message for fault in self.faults)


def refusal(rule: str, message: str) -> Refused:
    return Refused(Fault(rule, None, message))
