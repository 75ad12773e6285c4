"""`load_into`."""

from typing import Any

from . import _native
from ._calls import Path, open_root
from ._filling import fill
from ._optimizer import OptimizerPlan
from ._progress import Progress, for_part, reporting
from ._ranks import Ranks
from ._weights import IncompatibleKeys, WeightsPlan

__all__ = ["IncompatibleKeys", "load_into"]


def load_into(
    model: Any,
    path: Path,
    *,
    optimizer: Any = None,
    strict: bool = True,
    at: str | None = None,
    optimizer_at: str | None = None,
    device: Any = "cpu",
    progress: Progress = False,
    **options: Any,
) -> IncompatibleKeys:
    """Fills a model's own tensors from a checkpoint, with no second copy in memory.

    Wrappers such as DDP's "module." are ignored on both sides. Nothing is changed unless the names and
    shapes fit and the data is sound. With DTensor parameters, all ranks of their mesh must make this call,
    and each reads only its own shards.

    Args:
        model: A `torch.nn.Module`. It may be on the meta device.
        path: Any file or folder that `ckpt` opens.
        optimizer: A `torch.optim.Optimizer` of the model, which gets the saved state and settings.
        strict: Raise BadRequestError if a key is missing or unexpected. A wrong shape always raises.
        at: The path of the model in a checkpoint that holds several, such as "generator".
        optimizer_at: The same for the optimizer.
        device: Where tensors on the meta device are created. A DTensor is created on its mesh's device.
        progress: True shows a bar. A function is called with the bytes done and the total.
        **options: The keywords of `load`, such as `tag`, `step`, `ema` and `exclude`.
    """
    own = model.state_dict(keep_vars=True)
    ranks = Ranks(own.values())
    with reporting(progress) as callback:
        with ranks.together():
            # Taking the weights alone would drop the counter of an AveragedModel.
            if optimizer is None and ("n_averaged" not in own or options.get("ema")):
                root, at = open_root(path, {"weights": True, "at": at, **options}), ""
            else:
                root, at = open_root(path, options, pairs_by_name=True), at or ""
            weights = WeightsPlan(model, own, root.weights(at, list(own)), strict)
            moments = optimizer and OptimizerPlan(optimizer, model, root, at, optimizer_at or "", strict)
            fills = weights.fills + (moments.fills() if moments else [])
            # All is read twice, since the first bytes cannot be taken back when the last prove damaged.
            parts = [one.own_part()[0] for one in fills]
            size = sum(part.nbytes for part in parts)
            _native.read_and_discard(parts, for_part(callback, 0, 2 * size))
        ranks.verify([one.saved for one in fills], parts)

        weights.materialize(device)
        if moments:
            moments.allocate()
        fill([one.own_part() for one in fills], for_part(callback, size, 2 * size))
    weights.finish()
    if moments:
        moments.finish()
    return weights.keys
