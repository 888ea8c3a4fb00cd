"""The three kinds of failure. Each carries a stable `code` for programs and a message for people."""

from pydantic import ValidationError


class TabcapError(Exception):
    """Any failure that tabcap can explain."""

    default_code = "internal"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code


class InputError(TabcapError):
    """One pair or edit is at fault. Sending it again will not help, and other pairs are unaffected."""

    default_code = "invalid_input"


class ServiceError(TabcapError):
    """The server is unreachable, overloaded or late. The same request may succeed later."""

    default_code = "unavailable"


class SetupError(TabcapError):
    """Work cannot start or go on: a bad configuration, checkpoint, repository or key."""

    default_code = "setup"


def explain(error: ValidationError) -> str:
    """Name each offending key of a pydantic error on one line."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        problems.append(f"{key}: {cause}" if key else cause)
    return "; ".join(problems)
