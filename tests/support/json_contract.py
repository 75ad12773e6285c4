"""Reads the tables of docs/json.md, and checks JSON values against them."""

import re
from dataclasses import dataclass

PLAIN_TYPES = {
    "string": lambda value: type(value) is str,
    "integer": lambda value: type(value) is int,
    "number": lambda value: type(value) in (int, float) or value in ("nan", "inf", "-inf"),
    "boolean": lambda value: type(value) is bool,
    "null": lambda value: value is None,
    "scalar": lambda value: not isinstance(value, list | dict),
}
ALTERNATIVES = re.compile(", | or ")


@dataclass(frozen=True)
class Field:
    table: str
    name: str  # as on the page, such as "files[].name"
    type: str
    condition: tuple = ()  # the options or kinds that bring it; empty if it is always there

    def __str__(self):
        return f"{self.table}: {self.name}"


def quoted(text):
    return re.findall("`([^`]+)`", text)


def fields_in_row(table, row):
    names, type_, meaning = (cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1])
    assert meaning, f"no meaning: {row}"
    if names == "...":
        yield Field(table, names, type_)
        return
    for cell in names.split(", "):
        name = re.fullmatch(r"`([\w.\[\]]+)`(\??)", cell)
        assert name, f"not a field: {cell}"
        condition = re.match("(With|For) (`[^:]+`):", meaning)
        assert bool(name[2]) == bool(condition), f"a ? and a condition go together: {row}"
        yield Field(table, name[1], type_, tuple(quoted(condition[2])) if condition else ())


def read_tables(page):
    """The fields under each heading."""
    tables = {}
    for heading, body in re.findall(r"^#+ ([^\n]+)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL):
        if rows := [line for line in body.splitlines() if line.startswith("|")]:
            assert rows[0] == "| Field | Type | Meaning |", heading
            assert heading not in tables, heading
            tables[heading] = [field for row in rows[2:] for field in fields_in_row(heading, row)]
            names = [field.name for field in tables[heading]]
            assert len(names) == len(set(names)), f"{heading} has a field twice"
    return tables


class Contract:
    """Gathers the faults of the values that it checks, and what they have shown of the page."""

    def __init__(self, page):
        self.tables = read_tables(page)
        self.forms = {tuple(form.split()): heading for heading in self.tables for form in quoted(heading)}
        self.faults = []
        self._seen = set()
        self._arguments = ()

    def check_result(self, arguments, result):
        """Takes the table whose heading has the most of the command line."""
        forms = [form for form in self.forms if form[0] == arguments[0] and set(form) <= set(arguments)]
        assert forms, f"no table for {arguments[0]}"
        fields = self._members(self.forms[max(forms, key=len)]) | self._members("Every command")
        self._arguments = arguments
        self._check_object(result, fields, f"ckpt {' '.join(arguments)}: ")

    def check_manifest(self, manifest):
        self._arguments = ()
        self._check_object(manifest, self._members("The manifest"), "manifest: ")

    def unseen(self):
        """The fields, the literal values and the nulls that the page has and no value had."""
        missing = []
        for field in (field for table in self.tables.values() for field in table if field.name != "..."):
            if (field, None) not in self._seen:
                missing.append(str(field))
                continue
            for choice in ALTERNATIVES.split(field.type):
                if (choice == "null" or quoted(choice)) and (field, choice) not in self._seen:
                    missing.append(f"{field} = {choice}")
            if field.type.startswith(("list of", "map of")) and (field, "an entry") not in self._seen:
                missing.append(f"{field} with an entry")
        return missing

    def _members(self, table, parent=""):
        members = {}
        for field in self.tables[table]:
            if field.name == "...":
                members |= {} if parent else self._members(field.type)
            elif field.name.rpartition(".")[0] == parent:
                members[field.name.rpartition(".")[2]] = field
        return members

    def _check_object(self, value, fields, where):
        self.faults += [f"{where}.{key} is not documented" for key in value if key not in fields]
        facts = {*self._arguments, value.get("kind")}
        for key, field in fields.items():
            is_due = not field.condition or not facts.isdisjoint(field.condition)
            if key in value:
                self._seen.add((field, None))
                self._check_value(value[key], field.type, field, field.name, f"{where}.{key}")
            if is_due != (key in value):
                self.faults.append(
                    f"{where}.{key} is {'missing' if is_due else 'there without its condition'}"
                )

    def _check_value(self, value, type_, field, parent, where):
        """`parent` is what the names of an object's own fields start with."""
        # "list of" and "map of" take all that follows them.
        choice, *rest = (
            [type_] if type_.startswith(("list of", "map of")) else ALTERNATIVES.split(type_, maxsplit=1)
        )
        if not self._has_form(value, choice):
            if rest:
                self._check_value(value, rest[0], field, parent, where)
            else:
                self.faults.append(f"{where} is {value!r}, not {field.type}")
            return
        self._seen.add((field, choice))
        if choice == "object":
            self._check_object(value, self._members(field.table, parent), where)
        elif choice.startswith("*"):
            self._check_object(value, self._members(choice), where)
        elif isinstance(value, list | dict):
            for key, item in enumerate(value) if isinstance(value, list) else value.items():
                self._seen.add((field, "an entry"))
                self._check_value(
                    item, choice.partition(" of ")[2], field, f"{parent}[]", f"{where}[{key!r}]"
                )

    def _has_form(self, value, choice):
        if choice.startswith("list of"):
            return isinstance(value, list)
        if choice.startswith("map of") or choice == "object" or choice.startswith("*"):
            return isinstance(value, dict)
        if literal := re.fullmatch("`([^`]+)`", choice):
            expected = int(literal[1]) if literal[1].isdigit() else literal[1]
            return type(value) is type(expected) and value == expected
        assert choice in PLAIN_TYPES, f"not a type: {choice}"
        return PLAIN_TYPES[choice](value)
