"""Enforces the rules of docs/architecture.md that includes cannot show: check_boundaries.py [ROOT]"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

STRING = re.compile(r'R"\((?s:.*?)\)"|"(?:[^"\\\n]|\\.)*"')
COMMENT_OR_STRING = re.compile(rf"//.*|'(?:[^'\\\n]|\\.)'|{STRING.pattern}")


@dataclass(frozen=True)
class Rule:
    fault: str
    pattern: str
    allowed: tuple[str, ...] = ()
    in_strings: bool = False


RULES = [
    Rule(
        "calls the file system, which only stores/ may do",
        r"#include <(fcntl\.h|unistd\.h|dirent\.h|sys/\w+\.h|fstream|cstdio)>"
        r"|\b(filesystem|fs)::(?!path\b)\w+",
        ("stores/", "exec/budget.cpp"),
    ),
    Rule(
        "branches on a format, which only formats/ may do",
        r"(==|!=|\bcase)\s*(Format|OutputFormat|ShardLayout)::\w+",
        ("formats/",),
    ),
    Rule(
        "reads the text of an error",
        r"\berror\.(message|what)\(\)",
        # The last two pass on the words of nlohmann_json and std::regex.
        ("base/error.cpp", "codecs/json.cpp", "ops/rename.cpp"),
    ),
    Rule(
        "names a flag or a command; give a remedy instead",
        r"(?<![\w!-])--[a-z][a-z-]+|`ckpt\b",
        in_strings=True,
    ),
]


def faults(source: Path) -> Iterator[str]:
    for file in sorted(source.rglob("*.[ch]pp")):
        name, text = file.relative_to(source).as_posix(), file.read_text()
        code = COMMENT_OR_STRING.sub("", text)
        strings = "\n".join(part for part in COMMENT_OR_STRING.findall(text) if STRING.fullmatch(part))
        for rule in RULES:
            if not name.startswith(rule.allowed) and (
                found := re.search(rule.pattern, strings if rule.in_strings else code)
            ):
                yield f"{name}: {found[0]} {rule.fault}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(faults(root / "libckpt/src")) or None)
