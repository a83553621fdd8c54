"""From the faults that decide the verdict to the report that explains it."""

from occlum_verify.disasm import policy
from occlum_verify.disasm.faults import STAGES
from occlum_verify.verifier.report import Finding, Report
from occlum_verify.verifier.stages import Outcome, check


def verify(data: bytes, *, require_profile: str | None = None, require_policy: int = 1) -> Report:
    """Checks the bytes of an ELF file against the sandbox policy.

    A file that is not shown safe, be it no ELF file at all, gets a report with findings and raises
    nothing. With `require_profile`, "gs" or "mpx", a file built for the other is rejected too,
    and with `require_policy` so is one built for an earlier version of the policy.
    """
    if require_profile is not None and require_profile not in policy.PROFILES.values():
        raise ValueError(f"unknown profile {require_profile!r}: it is 'gs' or 'mpx'")
    if require_policy not in range(1, policy.VERSION + 1):
        raise ValueError(f"unknown policy {require_policy!r}: it is from 1 to {policy.VERSION}")
    if not isinstance(data, bytes):
        data = bytes(memoryview(data))  # a copy, which nothing can change under the proof
    return report_of(data, check(data, require_profile, require_policy))


def report_of(data: bytes, outcome: Outcome) -> Report:
    findings = _findings(data, outcome) if outcome.faults else ()
    if outcome.layout is None:
        return Report(profile=None, findings=findings)
    version, profile, *_ = outcome.layout.policy
    return Report(
        profile=profile, policy_version=version, findings=findings, omitted=outcome.omitted
    )


def _findings(data: bytes, outcome: Outcome) -> tuple[Finding, ...]:
    """One for each fault. The code that explains them can add detail, but cannot drop one."""
    try:
        from occlum_verify.explain import describe

        described = describe(data, outcome)
        if [(f.rule, f.address) for f in described] == [f[:2] for f in outcome.faults]:
            return described
    except Exception:  # it reads hostile sections, symbols and DWARF
        pass
    return tuple(
        Finding(stage=STAGES[rule], rule=rule, address=address, message=message)
        for rule, address, message in outcome.faults
    )
