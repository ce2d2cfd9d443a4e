"""The errors that users are meant to read. Each message gives the cause and the cure."""

import errno


class EgoveilError(Exception):
    """Something that the user can put right."""


class UsageError(EgoveilError):
    """A wrong call, refused before any work."""


class RecordingError(EgoveilError):
    """One recording cannot be processed. The others go on."""

    def __init__(self, file: str, cause: str, cure: str) -> None:
        super().__init__(file, cause, cure)

    def __str__(self) -> str:
        return "{}: {}. {}.".format(*self.args)


def explain(error: BaseException) -> str:
    """Words for any error, including those that the system raises."""
    if isinstance(error, EgoveilError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Free some space and run again; finished work is kept."
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{where}. Put that right and run again."
    return f"unexpected {type(error).__name__}: {error}. Please report this as a fault."
