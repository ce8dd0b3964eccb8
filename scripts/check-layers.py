#!/usr/bin/env python3
"""Fails if a module of the core imports from a later layer, or is in a cycle with its siblings.

    scripts/check-layers.py [SOURCE_DIRECTORY]

The layers, in order, are the `mod` lines of the core's `lib.rs`. A module and its own children
may use each other, since that is how Rust spreads one type over several files.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

CORE = Path(__file__).resolve().parent.parent / "crates/raftwright-core/src"
COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(#*)".*?"\1|'(?:\\.|[^'\\])'|"(?:\\.|[^"\\])*\"""", re.DOTALL
)
# These would hide what a file uses. Tests, which come last in a file, may take all of their parent.
HIDING = re.compile(r"\b(?:crate|super|self) as\b|\b(?:crate|super)::(?:\w+::)*\*")
TOKEN = re.compile(r"\w+|::|\S")


def read_tree(tokens: list[str], at: int, prefix: Module, paths: list[Module]) -> int:
    """Adds each path of the tree that starts at `at`, and returns where the tree ends."""
    if tokens[at] == "{":
        while tokens[at] != "}" and tokens[at + 1] != "}":
            at = read_tree(tokens, at + 1, prefix, paths)
        return tokens.index("}", at) + 1
    if tokens[at + 1] == "::":
        return read_tree(tokens, at + 2, (*prefix, tokens[at]), paths)
    paths.append((*prefix, tokens[at]))
    return at + (3 if tokens[at + 1] == "as" else 1)


def paths_in(module: Module, source: str) -> Iterator[Module]:
    """The paths into the crate that a file names, each from the crate's root."""
    tokens = TOKEN.findall(COMMENT_OR_TEXT.sub(" ", source))
    # The inline modules that are open, each with the depth of its braces.
    inline: list[tuple[str, int]] = []
    depth = at = 0
    while at < len(tokens):
        token = tokens[at]
        if token in ("crate", "self", "super") and tokens[at + 1] == "::":
            paths: list[Module] = []
            at = read_tree(tokens, at, (), paths)
            yield from (absolute(module + tuple(name for name, _ in inline), p) for p in paths)
            continue
        if token == "mod" and tokens[at + 2] == "{":
            inline.append((tokens[at + 1], depth))
        depth += (token == "{") - (token == "}")
        if token == "}" and inline and inline[-1][1] == depth:
            inline.pop()
        at += 1


def absolute(module: Module, path: Module) -> Module:
    for name in path:
        if name == "crate":
            module = ()
        elif name == "super":
            module = module[:-1]
        elif name != "self":
            module = (*module, name)
    return module


def faults(root: Path) -> Iterator[str]:
    layers = re.findall(r"^(?:pub\S* )?mod (\w+);", (root / "lib.rs").read_text(), re.MULTILINE)
    files = {
        tuple(part for part in file.relative_to(root).with_suffix("").parts if part != "mod"): file
        for file in sorted(root.rglob("*.rs"))
        if file != root / "lib.rs"
    }
    imports = {module: set(paths_in(module, file.read_text())) for module, file in files.items()}
    # What a module takes from a child, its other children can name through the module.
    source_of = {
        (*module, path[-1]): path
        for module, paths in imports.items()
        for path in paths
        if path[: len(module)] == module and path[: len(module) + 1] in files
    }
    siblings: defaultdict[Module, set[Module]] = defaultdict(set)
    for module, paths in imports.items():
        code = COMMENT_OR_TEXT.sub(" ", files[module].read_text()).partition("mod tests {")[0]
        if module[-1] != "tests" and (found := HIDING.search(code)):
            yield f"{files[module].relative_to(root)} has `{found[0]}`. Name each item instead."
            continue
        for path in sorted(paths):
            where = f"{files[module].relative_to(root)} imports {'::'.join(path)}"
            if len(path) < 2 or path[0] not in layers:
                yield f"{where} from the crate's root. Name the layer and the item."
            elif layers.index(path[0]) > layers.index(module[0]):
                yield f"{where}, from a later layer. Move that to an earlier one, or pass it in."
            prefixes = (path[:length] for length in range(len(path), 0, -1))
            target = next((source_of[p] for p in prefixes if p in source_of), path)
            pairs = enumerate(zip(module, target, strict=False), start=1)
            fork = next((length for length, (own, other) in pairs if own != other), 0)
            if fork > 1 and target[:fork] in files:
                siblings[module[:fork]].add(target[:fork])
    try:
        graphlib.TopologicalSorter(siblings).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join("::".join(module) for module in reversed(error.args[1]))
        yield f"{cycle} is a cycle. Move what they share to a module of its own."


def main() -> None:
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else CORE))
    if found:
        sys.exit("\n".join(f"check-layers: {fault}" for fault in found))
    print("Every import in the core respects its layers.")


if __name__ == "__main__":
    main()
