"""Reads the arguments that several workflows share."""

from datetime import UTC, datetime

from clickgate.errors import InputError


def time_in_utc(time: datetime | str | None, flag: str) -> datetime | None:
    """Parse the value of the option `flag`. A time without a zone is in UTC."""
    if not time:
        return None
    try:
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError:
        raise InputError(f"{flag}: {time!r} is not an ISO time, such as 2026-03-01T12:00.") from None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
