"""The one exception that a command reports without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and, if it can, the fix."""
