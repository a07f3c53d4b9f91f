"""The one error that building a workflow raises."""


class BuildError(TypeError, ValueError):
    """The workflow function cannot be turned into a definition. The message says what to write instead."""
