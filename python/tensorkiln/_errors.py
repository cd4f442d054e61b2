"""The exceptions and the warning that Kiln raises."""


class KilnError(Exception):
    """The base of every error that Kiln reports."""


class ArgumentError(KilnError, ValueError):
    """An option or an input is wrong."""


class ModelError(KilnError):
    """The model is damaged or contradicts itself."""


class UnsupportedError(KilnError):
    """The model is valid, but Kiln cannot run it."""


class EngineFileError(KilnError):
    """The engine file is damaged or is no Kiln engine."""


class FileError(KilnError, OSError):
    """A file could not be read or written."""


class OutOfMemoryError(KilnError, MemoryError):
    """The host or the GPU has too little memory."""


class DeviceError(KilnError):
    """The GPU, its driver or NVRTC is missing or failed."""


class LimitError(KilnError):
    """The work would pass a limit, such as the workspace."""


class CancelledError(KilnError):
    """A run was cancelled."""


class TimeLimitError(KilnError, TimeoutError):
    """A run passed its time limit."""


class KilnWarning(UserWarning):
    """Something the user should know, such as an option with no effect."""
