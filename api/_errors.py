"""The two ways in which the service says no."""


class SetupError(Exception):
    """The command cannot start or go on. The message is for the operator."""


class Problem(Exception):
    """A request cannot be served. It becomes an RFC 9457 answer; the message is for the client."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.headers = headers or {}


def try_later(status: int, detail: str, seconds: int) -> Problem:
    return Problem(status, detail, {"Retry-After": str(seconds)})
