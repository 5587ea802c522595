"""What can be wrong with an image. The store adds which image it was."""


class BadImage(Exception):
    """The content is not that of one whole container image."""


class CraneFailed(Exception):
    """crane's own reason, and what the user can do about it."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason}\n{remedy}")


class Unreachable(CraneFailed):
    """The registry gave no answer, as opposed to a refusal."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, "Check the network and the registry's name, or give the image as an `archive`.")
