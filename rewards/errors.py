"""The error that every layer raises for a fault that the user can fix."""


class UserError(Exception):
    """Shown as one line with no traceback, so the message names the cause and the fix."""
