import pytest
import torch

from judge import assert_same_values, load
from program import ckpt, refusal


def save_inputs(dtype):
    inputs = []
    for index in range(3):
        shared = torch.randn(400, 400).to(dtype)
        inputs.append({"a.weight": shared, "tied.weight": shared.detach(), "a.count": torch.tensor(index)})
        torch.save({"model": inputs[-1], "epoch": index}, f"{index}.pt")
    return inputs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("coefficients", [None, [1, 2, 5], [1.5, -0.5, 0]])
def test_the_mean_is_summed_in_double_precision(dtype, coefficients):
    inputs = save_inputs(dtype)
    ckpt(
        "average",
        "0.pt",
        "1.pt",
        "2.pt",
        "-o",
        "out.pt",
        *(["--coefficients", *coefficients] if coefficients else []),
    )
    weights = coefficients or [1, 1, 1]
    mean = (
        sum(weight * one["a.weight"].double() for weight, one in zip(weights, inputs, strict=True))
        / sum(weights)
    ).to(dtype)
    result = load("out.pt")
    assert_same_values({"a.weight": mean, "tied.weight": mean, "a.count": torch.tensor(2)}, result)
    assert result["a.weight"].data_ptr() == result["tied.weight"].data_ptr()


def test_mixed_dtypes_give_one_that_holds_both():
    torch.save({"a.weight": torch.tensor([1.0]).half()}, "0.pt")
    torch.save({"a.weight": torch.tensor([2.0**20]).bfloat16()}, "1.pt")
    ckpt("average", "0.pt", "1.pt", "-o", "out.pt")
    assert_same_values({"a.weight": torch.tensor([2.0**19 + 0.5])}, load("out.pt"))


@pytest.mark.parametrize(
    ("change", "flags", "reason"),
    [
        ({"b.weight": torch.ones(1)}, [], "has b.weight"),
        ({"a.weight": torch.ones(1)}, [], '"a.weight"'),
        ({}, ["--coefficients", "1,2,3"], "3 coefficients for 2"),
        ({}, ["--coefficients", "1,-1"], "more than 0"),
    ],
)
def test_what_does_not_fit_is_refused(change, flags, reason):
    torch.save(save_inputs(torch.float32)[0] | change, "odd.pt")
    assert reason in refusal("average", "odd.pt", "1.pt", "-o", "out.pt", *flags)


def test_an_input_is_never_the_output():
    save_inputs(torch.float32)
    assert "is an input" in refusal("average", "0.pt", "1.pt", "-o", "0.pt", "--force")


def test_quantized_weights_are_refused():
    torch.save({"a.weight": torch.ones(2, 2, dtype=torch.int8), "a.scale": torch.ones(2)}, "in.pt")
    assert "quantized" in refusal("average", "in.pt", "in.pt", "-o", "out.pt")


@pytest.mark.parametrize("numbers", [["3", "-1"], ["3,-1"], ["3e0", "-1.0"]])
def test_coefficients_may_stand_before_the_inputs(numbers):
    for name, value in ("1.pt", 1.0), ("2.pt", 5.0):
        torch.save({"fc.weight": torch.tensor([value])}, name)
    ckpt("average", "--coefficients", *numbers, "1.pt", "2.pt", "-o", "out.pt")
    assert torch.load("out.pt")["fc.weight"].item() == -1
