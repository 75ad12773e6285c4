"""Pairs a checkpoint's weights with a live model's."""

import collections
import copy
from typing import Any, NamedTuple

from . import _native
from ._building import loaded, tensor_of
from ._calls import warn
from ._errors import BadRequestError
from ._filling import Fill, is_distributed
from ._frameworks import Torch
from ._native import Node
from ._records import first_stand_in


class IncompatibleKeys(NamedTuple):
    """What `load_into` returns, like `Module.load_state_dict`."""

    missing_keys: list[str]
    """The model's keys that the checkpoint lacks."""
    unexpected_keys: list[str]
    """The checkpoint's keys that the model lacks."""


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return (", ".join(names[:8]) or "none") + more


class WeightsPlan:
    """Settles what goes where. Only `materialize` and `finish` change the model."""

    def __init__(
        self, model: Any, own: "collections.OrderedDict[str, Any]", saved: Node, strict: bool
    ) -> None:
        self.torch = Torch().torch
        self.model, self.own, self.source = model, own, saved.source
        # By the identity of the model's tensor, which tied keys share.
        self._fills: dict[int, Fill] = {}
        # What the model's own loader has to take: extra state, and quantized or sparse tensors.
        self._others: dict[str, Any] = {}
        self._misshapen: list[str] = []

        keys, entries = list(own), saved.entries()
        positions = _native.positions_of([key for key, _ in entries], keys)
        unexpected = []
        for (key, node), position in zip(entries, positions, strict=True):
            unexpected.append(key) if position is None else self._add(keys[position], node)
        lacking = [key for key in keys if key not in self._others and id(own[key]) not in self._fills]
        # As in PyTorch, a state dict without versions may be older than this counter.
        self._counters = [
            key for key in lacking if key.endswith("num_batches_tracked") and not saved.versions
        ]
        self.keys = IncompatibleKeys([key for key in lacking if key not in self._counters], unexpected)
        self._require_fit(strict)
        if saved.versions:
            pairs = [
                (key, keys[at]) for (key, _), at in zip(entries, positions, strict=True) if at is not None
            ]
            self._require_same_versions(loaded(saved.versions, Torch()), pairs)

    @property
    def fills(self) -> list[Fill]:
        return list(self._fills.values())

    def _add(self, key: str, node: Node) -> None:
        target = self.own[key]
        is_tensor = isinstance(target, self.torch.Tensor) and not key.endswith("_extra_state")
        if is_tensor and self.torch.nn.parameter.is_lazy(target):
            self._refuse(f'"{key}" has no shape yet; run the model once before loading into it')
        if not is_tensor or target.is_quantized or target.layout != self.torch.strided:
            self._others[key] = value = loaded(node, Torch())
            if name := first_stand_in(value):
                self._refuse(f'"{key}" holds {name}, which would have to be imported')
            if is_tensor and not (
                isinstance(value, self.torch.Tensor)
                and (value.shape, value.layout, value.is_quantized)
                == (target.shape, target.layout, target.is_quantized)
            ):
                self._refuse(
                    f'"{key}" is a quantized or sparse tensor in the model, and the saved value does not fit '
                    "it"
                )
        elif not node.is_plain_tensor:
            self._refuse(
                f'"{node.path}" is not a plain tensor with values, so it cannot be loaded into "{key}"'
            )
        else:
            self._add_tensor(key, tensor_of(node), target)

    def _add_tensor(self, key: str, saved: _native.Tensor, target: Any) -> None:
        if saved.shape != tuple(target.shape):
            self._misshapen.append(
                f"{key} ({list(saved.shape)} in the checkpoint, {list(target.shape)} in the model)"
            )
        elif saved.dtype.startswith("complex") and not target.is_complex():
            self._refuse(f'"{key}" is complex in the checkpoint, but not in the model')
        elif (twin := self._fills.setdefault(id(target), Fill(saved, target))).saved.dtype == saved.dtype:
            twin.saved = twin.saved.equal_to(saved)

    def _require_fit(self, strict: bool) -> None:
        if self._misshapen:
            self._refuse(
                f"the shapes do not fit the model: {some_of(self._misshapen)}; pass exclude=GLOB and "
                "strict=False to load the rest"
            )
        missing, unexpected = self.keys
        if strict and (missing or unexpected):
            self._refuse(
                f"the keys do not fit the model; missing: {some_of(missing)}; unexpected: "
                f"{some_of(unexpected)}; pass strict=False to load the rest"
            )

    def _require_same_versions(self, saved: Any, pairs: list[tuple[str, str]]) -> None:
        """A module converts an older version's tensors as it loads them, which needs a second copy."""
        own = getattr(self.own, "_metadata", {})
        for saved_key, own_key in pairs:
            module = own_key.rpartition(".")[0]
            facts = saved.get(saved_key.rpartition(".")[0]) if isinstance(saved, dict) else None
            old, new = (
                facts.get("version") if isinstance(facts, dict) else None,
                own.get(module, {}).get("version"),
            )
            if isinstance(old, int) and isinstance(new, int) and old < new:
                self._refuse(
                    f'"{own_key}" was saved by version {old} of its module, which is now at version {new}; '
                    "use model.load_state_dict(libckpt.load(...)), which lets the module convert it"
                )

    def _refuse(self, reason: str) -> None:
        raise BadRequestError(f"{self.source}: {reason}", self.source)

    def materialize(self, device: Any) -> None:
        """Gives memory to the meta tensors that are loaded. Ties and an optimizer's references survive."""
        counters = [self.own[key] for key in self._counters if self.own[key].is_meta]
        on_meta = [fill.target for fill in self.fills if fill.target.is_meta] + counters
        replacements = [self._real_twin(tensor, device) for tensor in on_meta]
        # A tensor cannot be swapped while there is a weak reference to it.
        recurrent = [
            one for one in self.model.modules() if isinstance(one, self.torch.nn.RNNBase) and on_meta
        ]
        for module in recurrent:
            module._flat_weight_refs = []
        try:
            self._swap_all(list(zip(on_meta, replacements, strict=True)))
        finally:
            for module in recurrent:
                module._init_flat_weights()
        for counter in counters:
            counter.zero_()

    def _swap_all(self, pairs: list[tuple[Any, Any]]) -> None:
        for done, pair in enumerate(pairs):
            try:
                self.torch.utils.swap_tensors(*pair)
            except RuntimeError:
                for swapped in pairs[:done]:
                    self.torch.utils.swap_tensors(*swapped)
                self._refuse(
                    "something else refers to the model's meta tensors; call model.to_empty(device=...) first"
                )

    def _real_twin(self, tensor: Any, device: Any) -> Any:
        real = self.torch.empty_like(
            tensor.detach(), device=tensor.device_mesh.device_type if is_distributed(tensor) else device
        )
        if isinstance(tensor, self.torch.nn.Parameter):
            real = self.torch.nn.Parameter(real, tensor.requires_grad)
        vars(real).update(vars(tensor) | vars(real))
        return real

    def finish(self) -> None:
        """Runs the model's own loader for its hooks. Loading a tensor into itself copies nothing."""
        state = copy.copy(self.own)
        state.update(self._others)
        for key in self.keys.missing_keys:
            del state[key]
        self.model.load_state_dict(state, strict=False)
        if left := [
            name
            for name, tensor in (*self.model.named_parameters(), *self.model.named_buffers())
            if tensor.is_meta
        ]:
            warn(
                f"{self.source}: these tensors were not loaded, and stay on the meta device: {some_of(left)}"
            )
