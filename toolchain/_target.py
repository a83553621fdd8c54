"""What a build is for: a version of the policy, and one of its profiles."""

DEFAULT_POLICY = 2  # of the gs profile, for code that can take it


class Target:
    """Only the values below exist, so targets compare by identity."""

    def __init__(self, policy: int, profile: str, number: int) -> None:
        self.policy = policy
        self.profile = profile
        self.number = number  # the profile's, in a program's note
        self.name = profile if policy == 1 else f"{profile}-policy-{policy}"

    def __repr__(self) -> str:
        return f"Target({self.policy}, {self.profile!r}, {self.number})"


GS = Target(1, "gs", 2)
MPX = Target(1, "mpx", 1)
GS_2 = Target(2, "gs", 2)
POLICY_1 = (GS, MPX)
TARGETS = (GS, MPX, GS_2)
BY_PROFILE = {each.profile: each for each in POLICY_1}


def choose(profile: str, policy: int | None = None) -> Target:
    """What a build tries first. mpx has only policy 1."""
    return GS_2 if profile == "gs" and (policy or DEFAULT_POLICY) == 2 else BY_PROFILE[profile]
