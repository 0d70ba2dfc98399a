"""docs/api.md has each public name, and that name's own entry has its arguments and members.

A module's part of the page starts at a `##` heading that names it or its package. There, a name's
entry is the table rows whose first cell starts a piece of code with it, and the `###` sections
whose heading does. Only code counts. `**group` in an entry stands for the first column of the
table whose header has `group` in its first cell, and a class that names its base class need not
repeat that one's entry.
"""

import re
from pathlib import Path

import pytest

from tests.public import PUBLIC_MODULES, members, parameters, public_names

PAGE = Path(__file__).parents[1] / "docs" / "api.md"


def code(text):
    return re.findall(r"`+([^`]+)`+", text)


def words(text):
    return set(re.findall(r"\w+", " ".join(code(text))))


def first_cell(row):
    return re.split(r"(?<!\\)\|", row)[1]


def is_about(title, name):
    return any(name in re.match(r"[\w.]*", piece)[0].split(".") for piece in code(title))


def part_of(page, module):
    parts = re.split(r"^## ", page, flags=re.M)[1:]
    headings = [(code(part.partition("\n")[0]), part) for part in parts]
    own = [part for names, part in headings if module in names]
    package = module.rpartition(".")[0]
    return "".join(own or [part for names, part in headings if package in names and "." in package])


def entry(part, name):
    rows = [row for row in re.findall(r"^\|.*", part, re.M) if is_about(first_cell(row), name)]
    sections = re.split(r"^### ", part, flags=re.M)[1:]
    return "\n".join(rows + [s for s in sections if is_about(s.partition("\n")[0], name)])


def group(page, name):
    tables = [table.splitlines() for table in re.findall(r"(?:^\|.*\n?)+", page, re.M)]
    rows = [row for header, *body in tables if name in words(first_cell(header)) for row in body]
    return words(" ".join(map(first_cell, rows)))


def missing(page, module, name, value):
    """What the page fails to say of one name."""
    part = part_of(page, module)
    if not (text := entry(part, name)):
        return [name]
    bases = words(text) & {base.__name__ for base in getattr(value, "__bases__", ())}
    text = "\n".join([text, *(entry(part, base) for base in bases)])
    groups = re.findall(r"\*\*(\w+)", " ".join(code(text)))
    said = words(text).union(*(group(page, name) for name in groups))
    needed = [*parameters(value)]
    for member, function in members(value).items():
        # An object that can be called is shown by a call, not by the method's name.
        needed += [*([] if member in ("__call__", "forward") else [member]), *parameters(function)]
    return [f"{name}: {word}" for word in dict.fromkeys(needed) if word not in said]


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_page_is_complete(module):
    page, names = PAGE.read_text("utf-8"), public_names(module)
    gaps = [gap for name, value in names.items() for gap in missing(page, module, name, value)]
    assert not gaps, "; ".join(gaps)


COMPLETE = """
## `solver.selective`

| name | purpose |
|---|---|
| `area(scores, losses, **shared)` | An area. |
| `curve(scores, losses, tol)` | Unlike `area`, a curve. |

| `shared` option | meaning |
|---|---|
| `weights` | Not `tol` |

### `Gate`

`Gate(level)` has `accept(scores)`.

## `solver.plot`

| `area(scores, losses, weights, tol)` | Another module's. |
"""


def area(scores, losses, weights): ...


class Gate:
    def __init__(self, level): ...

    def accept(self, scores): ...


@pytest.mark.parametrize(
    ("old", "new", "gaps"),
    [
        ("", "", []),
        ("`area(scores, losses, **shared)`", "`surface(scores, losses, **shared)`", ["area"]),
        (
            "`area(scores, losses, **shared)`",
            "`area(scores, **shared)` of losses",
            ["area: losses"],
        ),
        (", **shared", "", ["area: weights"]),
        ("| `weights` | Not `tol` |", "| `tol` | Not `weights` |", ["area: weights"]),
        ("`accept(scores)`", "`accept()`", ["Gate: scores"]),
        ("`Gate(level)` has `accept(scores)`", "`Gate(scores)`", ["Gate: level", "Gate: accept"]),
        ("## `solver.selective`", "## `solver`", ["area", "Gate"]),
    ],
)
def test_a_word_elsewhere_on_the_page_does_not_count(old, new, gaps, monkeypatch):
    for planted in (Gate, Gate.__init__, Gate.accept):
        monkeypatch.setattr(planted, "__module__", "solver.selective")
    page, names = COMPLETE.replace(old, new), {"area": area, "Gate": Gate}
    assert [g for n, v in names.items() for g in missing(page, "solver.selective", n, v)] == gaps
