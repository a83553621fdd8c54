"""The two ways in which the service says no."""


class SetupError(Exception):
    """The command cannot start or go on. The message is for the operator."""


class Problem(Exception):
    """A request cannot be served. It becomes an RFC 9457 answer; the message is for the client.

    `code` tells apart the causes that share a status.
    """

    def __init__(
        self,
        status: int,
        detail: str,
        headers: dict[str, str] | None = None,
        *,
        code: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.headers = headers or {}
        self.code = code


def try_later(status: int, detail: str, seconds: int, *, code: str | None = None) -> Problem:
    return Problem(status, detail, {"Retry-After": str(seconds)}, code=code)
