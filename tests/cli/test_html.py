"""The pages of `inspect --html` and `diff --html`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from browser import CHROMIUM, Browser
from program import ckpt, ckpt_json, refusal


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs Chromium, which tools/setup-debian.sh installs")
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


def weights():
    return {
        f"layers.{index}.{name}": torch.randn(shape)
        for index in range(12)
        for name, shape in [("weight", (50, 20)), ("bias", 50)]
    }


def entries_of(page):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    return {entry["path"]: entry for entry in data["entries"]}


def assert_self_contained(browser, name):
    assert browser.requests() == [Path(name).resolve().as_uri()]
    assert browser.complaints() == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int16])
def test_histograms_count_as_numpy_does(dtype):
    tensor = (torch.randn(300_007) * 100).to(dtype)
    # With a range of 1536 the edges of the bins are exact.
    tensor[:2] = torch.tensor([-768, 768])
    torch.save({"w": tensor}, "in.pt")
    histogram = entries_of(ckpt("inspect", "--html", "in.pt").stdout)["w"]["histogram"]
    assert (histogram["low"], histogram["high"]) == (-768, 768)
    assert histogram["counts"] == [np.histogram(tensor.double().numpy(), 48)[0].tolist()]


def test_odd_tensors_have_a_histogram_of_their_finite_numbers_or_none(browser):
    odd = {
        "faulty": torch.tensor([1, torch.nan, 3, torch.inf]),
        "constant": torch.ones(5),
        "widest": torch.tensor([-1.7e308, 1.7e308], dtype=torch.float64),
        "all_nan": torch.full((3,), torch.nan),
        "empty": torch.empty(0),
        "meta": torch.empty(3, device="meta"),
    }
    torch.save({**odd, "sparse": torch.eye(2).to_sparse()}, "in.pt")
    ckpt("inspect", "in.pt", "--html", "page.html")
    entries = entries_of(Path("page.html").read_text())
    counts = {
        name: sum(entries[name]["histogram"]["counts"][0]) for name in odd if "histogram" in entries[name]
    }
    assert counts == {"faulty": 2, "constant": 5, "widest": 2}
    browser.open("page.html")
    assert "1 NaN, 1 infinite" in browser.texts(".bad")
    assert_self_contained(browser, "page.html")


def test_the_tree_unfolds_and_is_searched(browser):
    torch.save({"model": weights(), "epoch": 7}, "in.pt")
    ckpt("inspect", "in.pt", "--html", "page.html")
    browser.open("page.html")
    assert browser.texts("#count") == ["24 tensors, 50.4 kB"]
    assert browser.texts(".entry")[-1] == "epoch7"

    browser.type("#search", "LAYERS.1 bias")
    assert browser.texts(".entry .name") == ["1.bias", "10.bias", "11.bias"]
    assert browser.texts("#count") == ["3 tensors, 600 B"]
    assert len(browser.texts(".entry svg path")) == 3
    browser.click(".entry summary", 2)
    assert "model/layers.11.bias" in browser.texts(".detail")[0]
    browser.type("#search", "no such name")
    assert browser.texts("#tree") == ["Nothing matches."]
    assert_self_contained(browser, "page.html")


def test_a_long_level_is_drawn_in_parts(browser):
    torch.save({f"w{index}": torch.ones(1) for index in range(450)}, "in.pt")
    ckpt("inspect", "in.pt", "--html", "page.html")
    browser.open("page.html")
    for shown in 200, 400:
        assert len(browser.texts(".entry")) == shown
        browser.click("#tree button")
    assert len(browser.texts(".entry")) == 450


def test_the_diff_shows_the_change_of_each_layer(browser):
    first = weights()
    second = {**first, "layers.1.weight": first["layers.1.weight"] * 1.25, "extra": torch.ones(2)}
    torch.save(first, "a.pt")
    torch.save(second, "b.pt")
    ckpt("diff", "a.pt", "b.pt", "--html", "page.html", "-q", code=1)
    histogram = entries_of(Path("page.html").read_text())["layers.1.weight"]["histogram"]
    for side, counts in zip((first, second), histogram["counts"], strict=True):
        numbers = side["layers.1.weight"].double().numpy()
        assert counts == np.histogram(numbers, 48, (histogram["low"], histogram["high"]))[0].tolist()

    browser.open("page.html")
    assert browser.texts(".layer")[:2] == ["layers.00 of 2 changed", "layers.11 of 2 changed0.25"]
    browser.click("#only-differences")
    assert browser.texts(".entry .name") == ["layers.1.weight", "extra"]
    assert len(browser.texts(".entry svg path")) == 2
    browser.click("#only-differences")
    browser.click(".layer", 1)
    assert browser.texts(".entry .name") == ["weight", "bias"]
    assert_self_contained(browser, "page.html")


@pytest.mark.parametrize("command", [["inspect"], ["diff", "empty.pt"]])
def test_names_from_the_file_stay_text(browser, command):
    markup = [
        "<img src=x onerror=document['title']=1>",
        "<!--<script>",
        "<!-- script -->",
        "__proto__",
        "&lt;",
    ]
    closing = "</script><b>bold"
    torch.save({**{name: torch.ones(2) for name in markup}, "text": closing, "a\x1b\u202e": 1}, "<i>.pt")
    torch.save({}, "empty.pt")
    ckpt(*command, "<i>.pt", "--html", "page.html", code=len(command) - 1)
    browser.open("page.html")
    assert browser.texts(".entry .name") == [*markup, "text", r"a\x1b\xe2\x80\xae"]
    assert closing in browser.texts(".entry")[-2]
    assert "<i>.pt" in browser.evaluate("document.title")
    assert browser.texts("img, b, i") == []
    assert_self_contained(browser, "page.html")


def test_a_page_replaces_only_a_page_and_only_with_force():
    torch.save(weights(), "in.pt")
    assert "not an HTML report" in refusal("inspect", "in.pt", "--html", "in.pt", "--force")
    Path("mine.html").write_text("<!doctype html>\n<p>Written by hand, and precious.")
    assert "not an HTML report" in refusal("inspect", "in.pt", "--html", "mine.html", "--force")
    assert ckpt_json("diff", "in.pt", "in.pt", "--html", "page.html")["same"]
    assert "--force" in refusal("inspect", "in.pt", "--html", "page.html")
    assert "standard output" in refusal("inspect", "in.pt", "--json", "--html")
    ckpt("inspect", "in.pt", "--html", "page.html", "--force")
    assert Path("page.html").read_text() == ckpt("inspect", "in.pt", "--html").stdout


def test_every_value_has_a_row():
    shared = {"lr": 0.1}
    torch.save(
        {"epochs": range(3), "first": shared, "again": shared, "sparse": torch.eye(2).to_sparse()}, "in.pt"
    )
    texts = {
        path: entry["text"] for path, entry in entries_of(ckpt("inspect", "in.pt", "--html").stdout).items()
    }
    assert "range" in texts["epochs"]
    assert "sparse" in texts["sparse"]
    assert (texts["first/lr"], texts["again"]) == ("0.1", "the same as first")


def test_many_layers_are_drawn_in_parts_and_each_finds_only_itself(browser):
    for name, value in ("a.pt", 1.0), ("b.pt", torch.inf):
        torch.save({f"{index}.weight": torch.tensor([value]) for index in range(300)}, name)
    ckpt("diff", "a.pt", "b.pt", "--html", "page.html", code=1)
    browser.open("page.html")
    assert len(browser.texts(".layer")) == 200
    browser.click(".layer", 1)
    assert browser.texts(".entry .name") == ["1.weight"]
    assert browser.texts(".bad") == ["new: 0 NaN, 1 infinite"]
