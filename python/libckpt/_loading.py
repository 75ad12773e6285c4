"""`load` and `open`."""

from typing import Any

from ._building import loaded
from ._calls import Path, anchored, open_root
from ._frameworks import FrameworkName, framework_named, require_framework
from ._lazy import OpenFile
from ._opened import opened
from ._progress import Progress, reporting


def load(
    path: Path,
    *,
    at: str | None = None,
    weights: bool = False,
    strip_prefix: bool = False,
    dtype: Any = None,
    device: Any = "cpu",
    framework: FrameworkName = "torch",
    progress: Progress = False,
    **options: Any,
) -> Any:
    """Reads a checkpoint into memory, and verifies its CRCs. It returns what `torch.load` would.

    A folder of shards gives what `consolidate` would write. No code from the file runs: an object of an
    unknown class comes back as a `Record`.

    Args:
        path: Any file or folder that `ckpt` opens.
        at: Load only what is at this path, such as "state/model".
        weights: Load only the model's state dict, wherever it is.
        strip_prefix: Remove "module." and the other wrappers from the keys.
        dtype: Cast the floating-point tensors, such as to `torch.bfloat16` or "bfloat16".
        device: Where to put the tensors. With None, each goes to the device that it was saved from.
        framework: "numpy" gives arrays, and needs no PyTorch.
        progress: True shows a bar. A function is called with the bytes done and the total.
        **options: The other keywords of `convert` that concern its input, such as `tag`, `step`, `params`,
            `world_size`, `param_order`, `ema` and `exclude`.
    """
    require_framework(framework)
    library = framework_named(framework)
    options |= {"at": at, "weights": weights, "strip_prefix": strip_prefix, "dtype": dtype}
    root = open_root(path, options)
    is_whole_file = root.is_from_one_file and all(
        value is None or value is False for value in options.values()
    )
    with reporting(progress) as callback:
        return loaded(root, library, device, trim=not is_whole_file, progress=callback)


def open(
    path: Path,
    *,
    verify: bool = True,
    device: Any = "cpu",
    framework: FrameworkName = "torch",
    **options: Any,
) -> Any:
    """Reads only a checkpoint's metadata, and returns its tree with a `LazyTensor` for each tensor.

    The result is the checkpoint's own dict or list. It also has `close()`, and works in a `with` statement.

    Args:
        path: Any file or folder that `ckpt` opens.
        verify: Check the CRC of each storage that a read touches, which takes reading that storage once. With
            False, a slice costs only its own bytes.
        device: Where the tensors go when they are read.
        framework: "numpy" gives arrays, and needs no PyTorch.
        **options: The keywords of `load`, such as `at`, `weights` and `strip_prefix`.
    """
    require_framework(framework)
    root = open_root(anchored(path), options)
    file = OpenFile(root, framework, device, verify)
    return opened(root.convert(file), file)
