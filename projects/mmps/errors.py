"""The error that users can mend."""


class UserError(ValueError):
    """Bad input. The message names the cause and the fix, and commands show nothing else."""
