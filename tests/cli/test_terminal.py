"""How results look on a terminal, and through a pipe."""

import re

import pytest
import torch

from program import BINARY, ckpt
from terminal import on_terminal

LONG = "model.diffusion_model.input_blocks.{}.transformer_blocks.0.cross_attention.to_query.weight"
TABLES = [["inspect", "a.pt"], ["inspect", "a.pt", "--stats"], ["diff", "a.pt", "b.pt"]]


@pytest.fixture(autouse=True)
def _inputs(_in_scratch_folder):
    for name in "a.pt", "b.pt":
        weights = {LONG.format(index): torch.randn(320, 32) / 1000 for index in range(4)}
        optimizer = torch.optim.AdamW([torch.ones(1)])
        torch.save({"state_dict": weights, "optimizer": optimizer.state_dict()}, name)


def screen(words, columns):
    return on_terminal([BINARY, *words], columns, NO_COLOR="1")


@pytest.mark.parametrize("words", TABLES)
@pytest.mark.parametrize("columns", [80, 100])
def test_tables_fit_a_narrow_terminal_and_cut_no_name_short(words, columns):
    text = screen(words, columns)
    assert max(map(len, text.splitlines())) <= columns
    assert "to_query.weight" in "".join(line.split()[0] for line in text.splitlines() if line)


@pytest.mark.parametrize("words", TABLES)
def test_a_wide_terminal_and_a_pipe_get_whole_rows(words):
    for text in screen(words, 200), ckpt(*words, code=None).stdout:
        assert re.search(r"model\.diffusion_model\.input_blocks\.\S+\.to_query\.weight  +\S", text)
        assert "\x1b" not in text


def test_wide_characters_take_two_columns():
    torch.save({"重み": torch.ones(1), "wxyz": torch.ones(1)}, "a.pt")
    assert ckpt("inspect", "a.pt").stdout.endswith("重み  float32  [1]  4 B\nwxyz  float32  [1]  4 B\n")


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour(environment, coloured):
    assert ("\x1b[" in on_terminal([BINARY, "check", "a.pt"], 80, **environment)) == coloured
