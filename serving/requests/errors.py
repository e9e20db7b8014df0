"""The error that refuses a request."""


class RequestError(Exception):
    """The caller gets it as `{"error": ..., "field": ...}`, with the HTTP status `status`."""

    def __init__(self, field: str | None, problem: str, status: int = 400) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field, self.status = field, status
