"""Holds includes to one direction, as docs/architecture.md gives it: check_includes.py [ROOT]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. Folders on one level may not include each other.
LEVELS = [
    ["libckpt/src/base"],
    ["libckpt/src/io"],
    ["libckpt/src/exec"],
    ["libckpt/src/stores"],
    ["libckpt/src/tensor"],
    ["libckpt/src/tree", "libckpt/src/stream"],
    ["libckpt/src/pytorch", "libckpt/src/codecs"],
    ["libckpt/src/architectures"],
    ["libckpt/src/formats", "libckpt/src/ops"],
    ["libckpt/src/workflows"],
    ["libckpt/src/commands"],
    ["libckpt/torch", "libckpt/remote"],
    ["tools/cli"],
    ["tools/ckpt"],
    ["tools/train", "python/src"],
]
LEVEL_OF = {layer: level for level, layers in enumerate(LEVELS) for layer in layers}
PUBLIC = ("libckpt/include/", "libckpt/torch/include/", "libckpt/remote/include/")
SEARCHED = [*PUBLIC, "libckpt/src", "tools/cli", "tools/ckpt", "tools/train"]


class Sources:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        tops = "libckpt", "python/src", "tools"
        files = sorted(file for top in tops for file in self.root.glob(f"{top}/**/*.[ch]pp"))
        self.includes = {self.name_of(file): list(self.included_by(file)) for file in files}

    def name_of(self, file: Path) -> str:
        return file.resolve().relative_to(self.root).as_posix()

    def included_by(self, file: Path) -> Iterator[str]:
        for name in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
            places = [file.parent / name, *(self.root / folder / name for folder in SEARCHED)]
            if found := next((place for place in places if place.is_file()), None):
                yield self.name_of(found)

    def layer_of(self, name: str) -> str:
        """A public header belongs with the lowest source of its name, or else with its highest include."""
        if layer := next((layer for layer in LEVEL_OF if name.startswith(layer + "/")), None):
            return layer
        if not name.startswith(PUBLIC):
            sys.exit(f"{name} is in no layer")
        implementing = list(map(self.name_of, self.root.glob(f"libckpt/src/*/{Path(name).stem}.cpp")))
        layers = [self.layer_of(other) for other in implementing or self.includes[name]]
        return (min if implementing else max)(layers, key=LEVEL_OF.__getitem__, default=LEVELS[0][0])

    def faults(self) -> Iterator[str]:
        layers = {name: self.layer_of(name) for name in self.includes}
        for name, headers in self.includes.items():
            for header in filter(layers.__contains__, headers):
                own, other = layers[name], layers[header]
                is_private = header.startswith("libckpt/") and not header.startswith(PUBLIC)
                if is_private and name.startswith(PUBLIC):
                    yield f"{name} includes {header}, which is not public"
                elif other != own and LEVEL_OF[other] >= LEVEL_OF[own]:
                    yield f"{name} includes {header}, but {own} may not use {other}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(Sources(root).faults()) or None)
