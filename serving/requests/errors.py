"""Why a request is not answered."""


class RequestError(Exception):
    """Becomes `{"error": ..., "field": ...}` with this status."""

    def __init__(self, field: str | None, problem: str, status: int = 400) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field, self.status = field, status
