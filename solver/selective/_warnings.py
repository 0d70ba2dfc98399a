"""The warnings about a rule's target and its guarantee."""


class UnmetTargetWarning(UserWarning):
    """A target cannot be met on the given rows. The rule that was returned still works."""


class VoidGuaranteeWarning(UserWarning):
    """An assumption of a guarantee is plainly broken. The rule answers, but proves nothing."""
