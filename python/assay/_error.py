"""The one exception that the package raises."""

from typing import Any


class Error(Exception):
    """A refusal or a failure. Its text says what went wrong.

    `result` holds what the program printed as JSON, if it ran. That may be the failed job, or the
    `request_id` with which a submission of unknown outcome can be repeated safely.
    """

    __module__ = "assay"  # Tracebacks show the public name.

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result or {}
