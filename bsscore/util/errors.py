"""The public exceptions of bsscore."""


class InputError(ValueError):
    """Invalid input. The message is one line that names the cause and the remedy."""


class Cancelled(Exception):
    """The run was stopped through its `cancel` event."""
