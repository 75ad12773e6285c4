"""Loading into a live model, in one process."""

import argparse
import copy
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

import libckpt
from foreign import RunsCode
from judge import assert_same_values, flip_bit
from libckpt import _filling
from training import Net, adamw, train


class Wrapper(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module


class WithExtraState(nn.Linear):
    extra = None

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def scrambled(model):
    for tensor in model.state_dict().values():
        tensor.copy_(torch.randint_like(tensor, 9))
    return model


def small_convnet():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Linear(2, 2))


def inside(model):
    model[0] = Wrapper(model[0])
    return model


WRAPPINGS = [
    lambda model: model,
    Wrapper,
    lambda model: Wrapper(torch.compile(model, backend="eager")),
    inside,
]


@pytest.mark.parametrize("wrap_saved", WRAPPINGS)
@pytest.mark.parametrize("wrap_own", WRAPPINGS)
def test_wrappers_on_either_side_are_seen_through_and_no_tensor_moves(wrap_saved, wrap_own):
    saved, model = wrap_saved(scrambled(small_convnet())), wrap_own(small_convnet())
    torch.save({"state_dict": saved.state_dict(), "epoch": 1}, "in.pt")
    places = [tensor.data_ptr() for tensor in model.state_dict().values()]
    assert libckpt.load_into(model, "in.pt") == ([], [])
    assert_same_values(list(saved.state_dict().values()), list(model.state_dict().values()))
    assert [tensor.data_ptr() for tensor in model.state_dict().values()] == places


def test_another_dtype_or_layout_is_filled_in_blocks(monkeypatch):
    monkeypatch.setattr(_filling, "_STAGING_BYTES", 40)
    saved = scrambled(small_convnet())
    torch.save(saved.state_dict(), "in.pt")
    for change in {"dtype": torch.bfloat16}, {"memory_format": torch.channels_last}:
        libckpt.load_into(model := small_convnet().to(**change), "in.pt")
        assert_same_values(copy.deepcopy(saved).to(**change).state_dict(), model.state_dict())


def tied():
    model = Net()
    model.neck.weight = model.stem.weight
    return model


def test_a_meta_model_gets_memory_and_keeps_its_ties():
    weights = scrambled(tied()).state_dict()
    libckpt.save({key: tensor for key, tensor in weights.items() if key != "neck.weight"}, "in.safetensors")
    with torch.device("meta"):
        model = tied()
        model.register_buffer("table", torch.ones(2), persistent=False)
    with pytest.warns(libckpt.CheckpointWarning, match="stay on the meta device: table"):
        assert libckpt.load_into(model, "in.safetensors") == ([], [])
    assert_same_values(weights, model.state_dict())
    assert model.neck.weight is model.stem.weight
    assert type(model.head.weight) is nn.Parameter


def test_extra_state_goes_to_its_module():
    saved, model = WithExtraState(2, 2), WithExtraState(2, 2)
    saved.extra = {"scale": torch.ones(3)}
    torch.save(saved.state_dict(), "in.pt")
    libckpt.load_into(model, "in.pt")
    assert_same_values(saved.extra, model.extra)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda weights: weights.pop("head.bias"), "missing: head.bias; unexpected: none"),
        (
            lambda weights: weights.update({"tail.bias": torch.ones(2)}),
            "missing: none; unexpected: tail.bias",
        ),
        (
            lambda weights: weights.update({"head.bias": torch.ones(3)}),
            r"head.bias \(\[3\] in the checkpoint, \[2\]",
        ),
        (lambda weights: weights.update({"neck.weight": torch.ones(7, 7)}), "the model ties it to"),
        (lambda weights: weights.update({"head.bias": torch.ones(2, device="meta")}), "not a plain tensor"),
        (lambda weights: None, "damaged"),
    ],
)
def test_nothing_changes_unless_all_fits(change, complaint):
    weights = scrambled(tied()).state_dict()
    change(weights)
    torch.save(weights, "in.pt")
    if complaint == "damaged":
        flip_bit("in.pt", weights["head.weight"])
    with pytest.raises(libckpt.Error, match=complaint):
        libckpt.load_into(model := tied(), "in.pt")
    assert_same_values(tied().state_dict(), model.state_dict())


def test_without_strict_the_keys_that_do_not_fit_are_returned():
    weights = scrambled(Net()).state_dict()
    weights["tail.bias"] = weights.pop("head.bias")
    torch.save(weights, "in.pt")
    keys = libckpt.load_into(model := Net(), "in.pt", strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["head.bias"], ["tail.bias"])
    assert_same_values(
        [weights["stem.bias"], Net().head.bias.data], [model.stem.bias.data, model.head.bias.data]
    )


def save_run(make_optimizer):
    """Returns the weights that the run has three steps later."""
    model = Net()
    train(model, optimizer := make_optimizer(model), 0, 3)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "run.pt")
    train(model, optimizer, 3, 3)
    return model.state_dict()


def assert_resumes(want, make_optimizer, steps_before=0, **options):
    model = Net()
    train(model, optimizer := make_optimizer(model), 7, steps_before)
    moments = [state["exp_avg"].data_ptr() for state in optimizer.state.values()]
    libckpt.load_into(model, "run.pt", optimizer=optimizer, **options)
    assert not moments or sorted(state["exp_avg"].data_ptr() for state in optimizer.state.values()) == sorted(
        moments
    )
    train(model, optimizer, 3, 3)
    assert_same_values(want, model.state_dict())


def backwards(model):
    return torch.optim.AdamW(list(model.parameters())[::-1], lr=1.0)


def neck_first(model):
    return adamw(
        [one for part in (model.neck, model.blocks, model.stem, model.head) for one in part.parameters()]
    )


@pytest.mark.parametrize(
    "kind", [torch.optim.AdamW, torch.optim.Adafactor, torch.optim.RMSprop, torch.optim.SGD]
)
def test_the_same_script_resumes_exactly(kind):
    assert_resumes(
        save_run(lambda model: kind(model.parameters(), lr=0.05)),
        lambda model: kind(model.parameters(), lr=1.0),
    )


@pytest.mark.parametrize("steps_before", [0, 1])
def test_named_state_goes_to_its_parameter_in_any_order(steps_before):
    want = save_run(lambda model: adamw(model.named_parameters()))
    assert_resumes(want, backwards, steps_before)
    assert_resumes(want, neck_first, steps_before)


def test_state_without_names_is_paired_only_where_that_is_clear():
    want = save_run(lambda model: adamw(model.parameters()))
    assert_resumes(want, backwards)
    with pytest.raises(libckpt.AmbiguousError, match="params="):
        assert_resumes(want, neck_first)
    assert_resumes(want, neck_first, params=[[name for name, _ in Net().named_parameters()]])


def test_other_groups_keep_their_own_settings():
    want = save_run(lambda model: adamw(model.named_parameters()))
    with pytest.warns(libckpt.CheckpointWarning, match="keeps its own settings"):
        assert_resumes(want, lambda model: adamw([{"params": [one]} for one in model.parameters()]))


@pytest.mark.parametrize(
    ("make_optimizer", "complaint"),
    [
        (lambda model: torch.optim.SGD(model.parameters()), "cannot be loaded into SGD"),
        (
            lambda model: adamw(model.head.parameters()),
            "state for stem.weight, which this optimizer does not train",
        ),
    ],
)
def test_an_optimizer_that_does_not_fit_leaves_the_model_as_it_was(make_optimizer, complaint):
    save_run(lambda model: adamw(model.named_parameters()))
    with pytest.raises(libckpt.BadRequestError, match=complaint):
        libckpt.load_into(model := Net(), "run.pt", optimizer=make_optimizer(model))
    assert_same_values(Net().state_dict(), model.state_dict())


def test_the_reader_flattens_as_dcp_does():
    saved = {
        "a": {"list": [torch.randn(3, 2), 5], "nested": [[1, 2], [3]], "groups": [{"lr": 0.1}]},
        "b": (1, "x"),
    }
    torch.save(saved, "in.pt")
    state = {"a": {"list": [torch.zeros(2, 3).double().t(), 0], "nested": [], "groups": [{"lr": 1}]}, "c": ()}
    dcp.load(state, storage_reader=libckpt.dcp.Reader("in.pt", rename={"b": "c"}))
    assert torch.equal(state["a"]["list"].pop(0), saved["a"]["list"].pop(0).double())
    assert state == {"a": saved["a"], "c": saved["b"]}
    with pytest.raises(libckpt.BadRequestError, match='no "model" to rename'):
        libckpt.dcp.Reader("in.pt", rename={"model": "net"})


@pytest.mark.parametrize("value", [RunsCode("touch ran"), ([RunsCode("touch ran")],), argparse.Namespace])
def test_the_reader_does_not_let_dcp_run_a_file_s_code(value):
    torch.save({"epoch": 3, "extra": value}, "in.pt")
    dcp.load(state := {"epoch": 0}, storage_reader=libckpt.dcp.Reader("in.pt"))
    assert state == {"epoch": 3}
    with pytest.raises(dcp.CheckpointException, match="would have to be imported"):
        dcp.load({"extra": None}, storage_reader=libckpt.dcp.Reader("in.pt"))
    assert not Path("ran").exists()


def test_the_reader_finds_damage():
    torch.save({"weight": (weight := torch.randn(9))}, "in.pt")
    flip_bit("in.pt", weight)
    with pytest.raises(dcp.CheckpointException, match="CRC"):
        dcp.load({"weight": torch.zeros(9)}, storage_reader=libckpt.dcp.Reader("in.pt"))


def two_layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


def second_first(model):
    return [*model[1].parameters(), *model[0].parameters()]


def test_unnamed_state_in_the_scripts_own_order_is_not_taken_for_the_models():
    model = two_layers()
    optimizer = torch.optim.AdamW(second_first(model))
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "in.pt")
    regrouped = torch.optim.AdamW([{"params": layer.parameters()} for layer in reversed(model)])
    with pytest.raises(libckpt.AmbiguousError, match="params="):
        libckpt.load_into(model, "in.pt", optimizer=regrouped)
    with pytest.raises(libckpt.BadRequestError, match="mu_product"):
        libckpt.load_into(
            model,
            "in.pt",
            optimizer=torch.optim.NAdam(model.parameters()),
            params=[["1.weight", "1.bias", "0.weight", "0.bias"]],
        )

    state = {"optimizer": copy.deepcopy(get_optimizer_state_dict(model, optimizer))}
    want = copy.deepcopy(state)
    with pytest.raises(dcp.CheckpointException, match="params="):
        dcp.load(state, storage_reader=libckpt.dcp.Reader("in.pt"))
    dcp.load(
        state,
        storage_reader=libckpt.dcp.Reader("in.pt", params=[["1.weight", "1.bias", "0.weight", "0.bias"]]),
    )
    assert_same_values(want["optimizer"]["state"], state["optimizer"]["state"])


def test_the_reader_flattens_a_schedulers_milestones():
    scheduler = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD(two_layers().parameters()), [3, 5])
    torch.save({"scheduler": scheduler.state_dict() | {"last_epoch": 4}}, "in.pt")
    state = {"scheduler": scheduler.state_dict()}
    dcp.load(state, storage_reader=libckpt.dcp.Reader("in.pt"))
    assert state["scheduler"]["last_epoch"] == 4


def test_a_module_that_would_convert_an_older_version_is_refused():
    class Newer(nn.Linear):
        _version = 2

    torch.save(nn.Linear(3, 3).state_dict(), "in.pt")
    with pytest.raises(libckpt.BadRequestError, match="version 1"):
        libckpt.load_into(Newer(3, 3), "in.pt")


def test_an_averaged_model_loads_its_own_state():
    saved, model = (torch.optim.swa_utils.AveragedModel(two_layers()) for _ in range(2))
    saved.update_parameters(two_layers())
    torch.save(saved.state_dict(), "in.pt")
    libckpt.load_into(model, "in.pt")
    assert_same_values(saved.state_dict(), model.state_dict())


def test_a_recurrent_model_on_the_meta_device_runs_afterwards():
    saved, inputs = nn.LSTM(4, 4), torch.randn(3, 4)
    torch.save(saved.state_dict(), "in.pt")
    libckpt.load_into(model := nn.LSTM(4, 4, device="meta"), "in.pt")
    assert torch.equal(model(inputs)[0], saved(inputs)[0])
