"""What a build is for: a version of the policy, and one of its profiles."""


class Target:
    """Only the values below exist, so targets compare by identity."""

    def __init__(self, policy: int, profile: str, number: int) -> None:
        self.policy = policy
        self.profile = profile
        self.number = number  # the profile's, in a program's note

    def __repr__(self) -> str:
        return f"Target({self.policy}, {self.profile!r}, {self.number})"


GS = Target(1, "gs", 2)
MPX = Target(1, "mpx", 1)
TARGETS = (GS, MPX)
BY_PROFILE = {each.profile: each for each in TARGETS}
