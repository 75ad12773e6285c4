"""Loads, saves, converts and checks PyTorch checkpoints, without running their code.

`load`, `open`, `save` and `load_into` move tensors between checkpoints and memory. Every other function is
the command of the same name of the `ckpt` program.
"""

import importlib

from ._errors import (
    AccessError,
    AmbiguousError,
    BadRequestError,
    CheckpointWarning,
    CorruptError,
    Error,
    ExistsError,
    FileSystemError,
    NotFoundError,
    UnsupportedError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import dcp as dcp
    from . import results
    from ._commands import (
        add_prefix,
        average,
        check,
        consolidate,
        convert,
        diff,
        export,
        hash,
        inspect,
        merge_lora,
        pack,
        publish,
        recover,
        rename,
        reshard,
        strip_prefix,
        transfer,
        unpack,
    )
    from ._lazy import LazyTensor
    from ._load_into import IncompatibleKeys, load_into
    from ._loading import load, open
    from ._records import Global, Record
    from ._saving import save

    __version__: str

# `dcp` is not listed, since it needs PyTorch.
__all__ = [
    "AccessError",
    "AmbiguousError",
    "BadRequestError",
    "CheckpointWarning",
    "CorruptError",
    "Error",
    "ExistsError",
    "FileSystemError",
    "Global",
    "IncompatibleKeys",
    "LazyTensor",
    "NotFoundError",
    "Record",
    "UnsupportedError",
    "add_prefix",
    "average",
    "check",
    "consolidate",
    "convert",
    "diff",
    "export",
    "hash",
    "inspect",
    "load",
    "load_into",
    "merge_lora",
    "open",
    "pack",
    "publish",
    "recover",
    "rename",
    "reshard",
    "results",
    "save",
    "strip_prefix",
    "transfer",
    "unpack",
]

_MODULE_OF = {
    "Global": "_records",
    "IncompatibleKeys": "_load_into",
    "LazyTensor": "_lazy",
    "Record": "_records",
    "load": "_loading",
    "load_into": "_load_into",
    "open": "_loading",
    "save": "_saving",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Imports each part when it is first used, which keeps `import libckpt` quick."""
        if name in ("dcp", "results"):
            return importlib.import_module(f".{name}", __name__)
        if name == "__version__":
            return importlib.import_module("._native", __name__).version
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f".{_MODULE_OF.get(name, '_commands')}", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__():
        return [*__all__, "dcp"]
