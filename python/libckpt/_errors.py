"""The exceptions, one for each kind of error that the library knows."""

import errno


class Error(Exception):
    """The base class of all of libckpt's errors. `path` is the file or folder that it is about, or ""."""

    def __init__(self, message: str, path: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.path = path

    def __str__(self) -> str:
        return str(self.args[0])


class FileSystemError(Error, OSError):
    """A read or a write failed, or another program changed the file in the meantime."""

    _usual_code: int | None = None

    def __init__(self, message: str, path: str = "", code: int = 0) -> None:
        super().__init__(message, path)
        self.errno, self.strerror, self.filename = code or self._usual_code, message, path

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (str(self), self.path, self.errno)


class NotFoundError(FileSystemError, FileNotFoundError):
    """There is no file or folder of that name."""

    _usual_code = errno.ENOENT


class ExistsError(FileSystemError, FileExistsError):
    """The output exists already, and replacing it was not allowed."""

    _usual_code = errno.EEXIST


class AccessError(FileSystemError, PermissionError):
    """The user may not read or write that file."""


class CorruptError(Error):
    """The input is damaged, incomplete or not a checkpoint at all."""


class UnsupportedError(Error):
    """The input may be valid, but libckpt cannot read or write it faithfully."""


class AmbiguousError(Error):
    """The input can be understood in several ways. The message says which keyword chooses one."""


class BadRequestError(Error, ValueError):
    """The arguments make no sense for this input."""


class CheckpointWarning(UserWarning):
    """The call succeeded, but its result may not be what you expect."""
