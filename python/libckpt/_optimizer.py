"""Pairs a checkpoint's optimizer state with the parameters of a live optimizer."""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from . import _native
from ._building import loaded, tensor_of
from ._calls import logger, warn
from ._errors import AmbiguousError, BadRequestError, Error
from ._filling import Fill, is_distributed
from ._frameworks import Torch
from ._native import Node

# These describe the optimizer in this process, and not the training.
_OWN_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
# A state dict does not name its optimizer's class, but each of these settings belongs to only some.
_TELLING_SETTINGS = ("betas", "nesterov", "centered", "rho", "lr_decay")
# The entry of a parameter's state without which an optimizer of PyTorch cannot step.
_NEEDED_STATE = {
    "ASGD": "ax",
    "Adadelta": "acc_delta",
    "Adagrad": "sum",
    "Adam": "exp_avg_sq",
    "AdamW": "exp_avg_sq",
    "Adamax": "exp_inf",
    "NAdam": "mu_product",
    "RAdam": "exp_avg_sq",
    "RMSprop": "square_avg",
    "Rprop": "prev",
}


class _Slot(NamedTuple):
    """One parameter's place in the saved optimizer."""

    group: int
    name: str
    state: dict[str, Node]


# By the identity of the live parameter.
Pairing = dict[int, _Slot]


class OptimizerPlan:
    """Settles what goes where. Only `finish` changes the optimizer, besides the filling of `fills()`."""

    def __init__(
        self, optimizer: Any, model: Any, root: Node, model_at: str, optimizer_at: str, strict: bool
    ) -> None:
        self.framework = Torch()
        self.optimizer, self.source = optimizer, root.source
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.named = dict(model.named_parameters(remove_duplicate=False))
        groups, guessed_names = root.optimizer(model_at, optimizer_at)
        self.slots = [
            _Slot(index, name, dict(state.entries()))
            for index, (_, slots) in enumerate(groups)
            for name, state in slots
        ]
        if all(slot.name for slot in self.slots):
            self.pairing = self._by_name([slot.name for slot in self.slots])
        else:
            self.pairing = self._without_names(guessed_names)
        self._require_fit(strict)
        self.groups = self._settled_groups([loaded(settings, self.framework) for settings, _ in groups])
        self.state = {
            position: self._state_for(parameter) for position, parameter in enumerate(self.parameters)
        }

    def fills(self) -> list[Fill]:
        """Until `allocate` has run, a moment that the optimizer lacks has its parameter as a stand-in."""
        return [entry for state in self.state.values() for entry in state.values() if isinstance(entry, Fill)]

    def allocate(self) -> None:
        for parameter, state in zip(self.parameters, self.state.values(), strict=True):
            for entry in state.values():
                if isinstance(entry, Fill) and entry.target is parameter:
                    entry.target = self.framework.torch.empty_like(parameter.detach())

    def finish(self) -> None:
        state = {
            position: {
                name: entry.target if isinstance(entry, Fill) else entry for name, entry in entries.items()
            }
            for position, entries in self.state.items()
            if entries
        }
        self.optimizer.load_state_dict({"state": state, "param_groups": self.groups})

    def _refuse(self, reason: str, kind: type[Error] = BadRequestError) -> NoReturn:
        raise kind(f"{self.source}: {reason}", self.source)

    def _name_of(self, parameter: Any) -> str:
        return next(
            (f'"{name}"' for name, one in self.named.items() if one is parameter),
            "a parameter outside the model",
        )

    def _by_name(self, names: list[str]) -> Pairing:
        tensors = list(self.named.values())
        positions = _native.positions_of(names, list(self.named))
        pairing: Pairing = {}
        for slot, position in zip(self.slots, positions, strict=True):
            if position is not None and (slot.state or id(tensors[position]) not in pairing):
                pairing[id(tensors[position])] = slot
        return pairing

    def _without_names(self, guessed_names: list[str]) -> Pairing:
        """PyTorch pairs by position, which is right only if the script has kept its parameters' order."""
        own_groups = [
            index for index, group in enumerate(self.optimizer.param_groups) for _ in group["params"]
        ]
        by_position = dict(zip(map(id, self.parameters), self.slots, strict=False))
        has_same_shapes = len(own_groups) == len(self.slots) and not any(self._misfits(by_position))
        fits = has_same_shapes and own_groups == [slot.group for slot in self.slots]
        guess = self._by_name(guessed_names) if guessed_names else None
        if fits and (guess is None or guess == by_position):
            return by_position
        if guess is not None and (not has_same_shapes or guess == by_position):
            logger.info(
                "the checkpoint does not name the optimizer's parameters, so each of its groups is assumed "
                "to be in the model's order"
            )
            return guess
        problem = (
            "their shapes fit both this optimizer's order and the model's"
            if has_same_shapes and guess is not None
            else "this optimizer has other groups or another order"
        )
        self._refuse(
            f"the saved optimizer does not name its parameters, and {problem}; pass params=[[name, ...], "
            "...] with the names in each saved group",
            AmbiguousError,
        )

    def _misfits(self, pairing: Pairing) -> Iterator[str]:
        """Factored moments, as of Adafactor, have a size of 1 along some axes."""
        for parameter in self.parameters:
            for name, node in pairing[id(parameter)].state.items() if id(parameter) in pairing else ():
                shape, own = tensor_of(node).shape if node.is_plain_tensor else (), tuple(parameter.shape)
                is_factored = len(shape) == len(own) and all(
                    a in (1, b) for a, b in zip(shape, own, strict=True)
                )
                if (
                    name != "step"
                    and shape not in ((), own)
                    and (is_distributed(parameter) or (_native.is_moment_name(name) and not is_factored))
                ):
                    yield (
                        f"the saved {name} of {self._name_of(parameter)} has the shape {list(shape)}, "
                        f"but the parameter has {list(own)}"
                    )

    def _require_fit(self, strict: bool) -> None:
        for misfit in self._misfits(self.pairing):
            self._refuse(misfit)
        if not strict:
            return
        advice = "pass strict=False to load the rest"
        for parameter in self.parameters:
            if id(parameter) not in self.pairing and parameter.requires_grad:
                self._refuse(f"the saved optimizer does not list {self._name_of(parameter)}; {advice}")
        used = {id(self.pairing.get(id(parameter))) for parameter in self.parameters}
        for position, slot in enumerate(self.slots):
            if slot.state and id(slot) not in used:
                self._refuse(
                    f"the checkpoint has optimizer state for {slot.name or f'parameter {position}'}, "
                    f"which this optimizer does not train; {advice}"
                )

    def _settled_groups(self, saved: list[dict[str, Any]]) -> list[dict[str, Any]]:
        own = self.optimizer.param_groups
        for setting in _TELLING_SETTINGS:
            if any(setting in group for group in saved) and not any(setting in group for group in own):
                self._refuse(
                    f"the saved optimizer has the setting {setting}, so its state cannot be loaded into "
                    f"{type(self.optimizer).__name__}"
                )
        kind = type(self.optimizer)
        needed = _NEEDED_STATE.get(kind.__name__) if kind.__module__.startswith("torch.optim.") else None
        if needed and any(slot.state and needed not in slot.state for slot in self.slots):
            self._refuse(
                f"the saved optimizer state has no {needed}, so it cannot be loaded into {kind.__name__}"
            )
        sources = [
            {self.pairing[id(one)].group for one in group["params"] if id(one) in self.pairing}
            for group in own
        ]
        if any(len(source) > 1 for source in sources) or sum(map(len, sources)) > len(set().union(*sources)):
            warn(
                f"{self.source}: the saved optimizer has other parameter groups, so this one keeps its own "
                "settings, such as lr"
            )
            sources = [set() for _ in own]
        positions = iter(range(len(self.parameters)))
        return [
            group
            | {
                key: value
                for index in source
                for key, value in saved[index].items()
                if key not in _OWN_SETTINGS
            }
            | {"params": [next(positions) for _ in group["params"]]}
            for group, source in zip(own, sources, strict=True)
        ]

    def _state_for(self, parameter: Any) -> dict[str, Any]:
        state: dict[str, Any] = {}
        existing = self.optimizer.state.get(parameter, {})
        for name, node in self.pairing[id(parameter)].state.items() if id(parameter) in self.pairing else ():
            if name != "step" and node.is_plain_tensor and tensor_of(node).shape == tuple(parameter.shape):
                own = existing.get(name)
                is_reusable = getattr(own, "shape", None) == parameter.shape and not own.is_meta
                state[name] = Fill(tensor_of(node), own if is_reusable else parameter)
            else:
                state[name] = loaded(node, self.framework)
        return state
