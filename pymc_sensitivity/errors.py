"""What this package raises and warns."""


class SensitivityError(ValueError):
    """Input from which no answer can be given. The message names the cause and the remedy."""


class ModelMismatchError(SensitivityError):
    """The model is not the one that the trace was sampled from."""


class StaleResultError(SensitivityError):
    """A stored group belongs to other draws than those beside it."""


class SensitivityWarning(UserWarning):
    """An answer was given, but something about it needs the user's attention."""
