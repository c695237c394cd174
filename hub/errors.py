"""The one kind of error that is shown to users as a message, with no traceback."""


class UserError(Exception):
    """Something that the user can put right. The message says where, what, and what to do."""
