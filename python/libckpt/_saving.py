"""`save`, in the foreground and in the background."""

import os
import threading
from concurrent.futures import Future, wait
from typing import Any, Literal, overload

from . import _native
from ._calls import Path, anchored, command_line, logger, report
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
    pickled = Pickled(obj)
    if not background:
        wait(earlier)
        _write(pickled, path, options, progress)
        return None

    wait(list(under_way)[: 1 - _MOST_SAVES_UNDER_WAY])
    pickled.take_snapshot()
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            wait(earlier)
            _write(pickled, destination, options, progress)
        except Exception as error:
            logger.error(
                "saving %s in the background failed: %s", destination, error
            )  # nobody may ask the future
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=finish, name="libckpt.save", daemon=False).start()
    _under_way[future] = real_path
    future.add_done_callback(lambda done: _under_way.pop(done, None))
    return future


def _write(pickled: Pickled, path: Path, options: dict[str, Any], progress: Progress) -> None:
    with command_line("save", [path], options) as words, reporting(progress) as callback:
        outcome = _native.save(words, pickled.pickle, pickled.storages, pickled.lazy_tensors, callback)
    report(outcome)
