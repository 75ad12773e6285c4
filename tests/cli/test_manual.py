import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import torch
import torch.distributed as dist

from manual import FENCED, blocks_of, run_page
from program import BINARY, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
WITH_EXAMPLES = [
    page
    for page in PAGES
    if any(block.language == "console" or "import libckpt" in block.text for block in blocks_of(page))
]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def _readers_machine(_in_scratch_folder, monkeypatch):
    """With the samples at hand, ckpt on the PATH, and no GPU."""
    Path("samples").symlink_to(ROOT / "samples")
    monkeypatch.setenv("PATH", str(BINARY.parent), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.mark.usefixtures("_readers_machine")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_examples_do_what_the_page_shows(page):
    run_page(page)


@pytest.mark.parametrize(
    ("example", "complaint"),
    [
        ("```console\n$ echo one\ntwo\n```", "printed"),
        ("```console\n$ echo one; echo two >&2\none\n```", "printed"),
        ("```console\n$ echo one\n...\ntwo\n```", "printed"),
        ("```console\n$ false\n```", "exited with 1"),
        ("```console\n$ true\n$ echo $?\n1\n```", "printed"),
        ("```console\none\n```", "must start with a command"),
        ("```python\nassert False, 'untrue'\n```", "untrue"),
        ("```python\n1 / 1\n```\n```text\nZeroDivisionError\n```", "raised nothing"),
        ("```python\n1 / 0\n```\n```text\nZeroDivisionError\nby one\n```", "raised\n"),
    ],
)
def test_a_wrong_example_fails(example, complaint):
    page = Path("page.md")
    page.write_text(example)
    with pytest.raises(AssertionError, match=complaint):
        run_page(page)


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{slug}-{earlier}" if (earlier := slugs[:index].count(slug)) else slug
        for index, slug in enumerate(slugs)
    }


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (
            target.exists() and (not url.fragment or url.fragment in anchors_of(target))
        ):
            yield link


def test_links_resolve():
    assert [(name_of(page), link) for page in PAGES for link in broken_links(page)] == []


def test_a_broken_link_is_found():
    page = Path("page.md")
    page.write_text("# To `a.b`: c\n[1](#to-ab-c) [2](page.md#to-ab) [3](gone.md) [4](https://example.org)\n")
    assert list(broken_links(page)) == ["page.md#to-ab", "gone.md"]
