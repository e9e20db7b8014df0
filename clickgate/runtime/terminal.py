"""Makes text from a log safe to print at a terminal."""


def printable(text: str) -> str:
    """Control codes are spelled out, so that a log cannot move the cursor or forge a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
