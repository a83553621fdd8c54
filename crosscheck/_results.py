"""What a cross-check may spend, and what it gives back. Addresses of code are the file's own."""

from dataclasses import dataclass, field
from typing import Any

from occlum_verify.verifier.report import Finding, Step


@dataclass(frozen=True)
class Budget:
    seconds: float = 60  # of CPU time, for the whole file
    visits: int = 3  # how often the first pass runs any one instruction
    deep_steps: int = 4000  # the second pass runs this many instructions more than the first
    query_seconds: float = 10
    escapes: int = 20  # the search stops at this many


@dataclass
class Coverage:
    budget: Budget
    labels: int  # under policy 2, return sites count too
    code_bytes: int
    labels_started: int = 0
    labels_exhausted: int = 0  # every path from them was followed to its end, and decided
    instructions: int = 0  # distinct ones
    bytes_executed: int = 0
    steps: int = 0
    checks: int = 0
    undecided: int = 0  # checks on which the solver gave up
    unmodelled: int = 0  # paths that ended at an instruction that angr cannot run
    out_of_time: bool = False

    def __str__(self) -> str:
        text = (
            f"started from {self.labels_started} of {self.labels} labels and followed every path"
            f" from {self.labels_exhausted}; ran {self.bytes_executed} of {self.code_bytes} bytes"
            f" of code; {self.checks} checks, {self.undecided} undecided"
        )
        spent = f"; stopped at the budget of {self.budget.seconds:g} CPU seconds"
        return text + spent if self.out_of_time else text

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "budget": dict(vars(self.budget))}


@dataclass(frozen=True)
class Escape:
    """A run that starts at `label` and leaves the sandbox at the last instruction of `path`."""

    kind: str  # "access", "jump", "stack" or "system-call"
    what: str  # a sentence in which {} stands for `reached`
    label: int
    path: tuple[Step, ...]
    reached: int  # this, `region` and all values are addresses in the process
    region: tuple[int, int]  # its first and last bytes
    bias: int  # what the loader adds to the file's addresses
    registers: dict[str, int] = field(default_factory=dict)  # at the label; others do not matter
    inputs: tuple[tuple[int, str, int], ...] = ()  # an instruction, what it takes in, and the value
    start: str = "label"  # or "return site"

    @property
    def message(self) -> str:
        given = [f"%{name}={value:#x}" for name, value in self.registers.items()]
        text = (
            f"from the {self.start} at {self.label:#x} with {', '.join(given) or 'any registers'}"
        )
        text += "".join(f", if {at:#x} {verb} {value:#x}" for at, verb, value in self.inputs)
        first, last = self.region
        what = self.what.format(f"{self.reached:#x}")
        return f"{text}: {what} (the region is {first:#x} to {last:#x})"

    def finding(self, veto: bool) -> Finding:
        hint = "the verifier and angr disagree, so one has a bug: please report it with this file"
        return Finding(
            stage=4,
            rule="cross-check",
            address=self.path[-1].address,
            message=self.message,
            instruction=self.path[-1].instruction,
            trace=self.path,
            hint=hint if veto else None,
        )

    def to_dict(self) -> dict[str, Any]:
        """64-bit values are hexadecimal text, since many JSON readers would round them."""
        return {
            "kind": self.kind,
            "label": self.label,
            "address": self.path[-1].address,
            "reached": hex(self.reached),
            "region": [hex(end) for end in self.region],
            "bias": hex(self.bias),
            "registers": {name: hex(value) for name, value in self.registers.items()},
            "inputs": [{"address": at, "value": hex(value)} for at, _, value in self.inputs],
        }
