"""`save`, in the foreground and in the background."""

import os
import threading
from concurrent.futures import Future, wait
from typing import Any, Literal, overload

from . import _native
from ._calls import Path, anchored, command_line, is_url, logger, report
from ._errors import NotFoundError
from ._pickling import Pickled
from ._progress import Progress, reporting

Format = Literal["torch", "safetensors", "hub"]

# Each one holds a copy of its tensors, so a slow disk must not let them pile up.
_MOST_SAVES_UNDER_WAY = 2

# The background saves that have not finished, oldest first, with their paths.
_under_way: dict[Future[None], str] = {}
os.register_at_fork(after_in_child=_under_way.clear)


@overload
def save(
    obj: object,
    path: Path,
    *,
    format: Format | None = None,
    background: Literal[False] = False,
    progress: Progress = False,
    **options: Any,
) -> None: ...
@overload
def save(
    obj: object,
    path: Path,
    *,
    format: Format | None = None,
    background: Literal[True],
    progress: Progress = False,
    **options: Any,
) -> Future[None]: ...
@overload
def save(
    obj: object,
    path: Path,
    *,
    format: Format | None = None,
    background: bool,
    progress: Progress = False,
    **options: Any,
) -> Future[None] | None: ...
def save(
    obj: object,
    path: Path,
    *,
    format: Format | None = None,
    background: bool = False,
    progress: Progress = False,
    **options: Any,
) -> Future[None] | None:
    """Writes an object as `torch.save` would. An existing file is replaced only once the new one is whole.

    Args:
        obj: Anything that `torch.save` takes. It may hold lazy tensors from `open`, which are streamed.
        path: The file to write, or the folder for the format "hub".
        format: By default, a name that ends in ".safetensors" selects safetensors, and any other torch.save.
        background: Copy the tensors, and return a future while a thread writes them. The interpreter waits
            for that thread before it exits.
        progress: True shows a bar. A function is called with the bytes done and the total.
        **options: `sync`, `max_shard_size`, `threads` and `memory`, as for `convert`.
    """
    options = {"force": True, "format": format, **options}
    destination = anchored(path)
    real_path = os.path.realpath(destination)
    under_way = _under_way.copy()
    earlier = [future for future, other in under_way.items() if other == real_path]
    if not is_url(path) and os.path.islink(path):
        # As torch.save does, it writes through the link, whose name still selects the format.
        options["format"] = format or ("safetensors" if destination.endswith(".safetensors") else "torch")
        path = destination = real_path
    pickled = Pickled(obj)
    future: Future[None] = Future()
    # In an atexit handler, the interpreter has stopped waiting for threads.
    if not background or not threading.main_thread().is_alive():
        wait(earlier)
        _write(pickled, path, options, progress)
        future.set_result(None)
        return future if background else None

    _require_usable(destination, options)

    wait(list(under_way)[: 1 - _MOST_SAVES_UNDER_WAY])
    pickled.take_snapshot()
    future.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            wait(earlier)
            _write(pickled, destination, options, progress)
        except BaseException as error:
            # It is logged because nobody may ask the future.
            logger.error("saving %s in the background failed: %s", destination, error)
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=finish, name="libckpt.save", daemon=False).start()
    _under_way[future] = real_path
    future.add_done_callback(lambda done: _under_way.pop(done, None))
    return future


def _require_usable(path: str, options: dict[str, Any]) -> None:
    """Finds a mistyped keyword or folder while the caller can still be told."""
    with command_line("save", [path], options):
        if not is_url(path) and not os.path.isdir(folder := os.path.dirname(path.rstrip("/")) or "/"):
            raise NotFoundError(f"{path}: cannot create: there is no folder {folder}", path)


def _write(pickled: Pickled, path: Path, options: dict[str, Any], progress: Progress) -> None:
    with command_line("save", [path], options) as words, reporting(progress) as callback:
        outcome = _native.save(words, pickled.pickle, pickled.storages, pickled.lazy_tensors, callback)
    report(outcome)
