#!/usr/bin/env python3
"""Compares hand-written interfaces with their makers' headers, as the compiler lays them out.

usage: compare.py pairs FILE.h [FLAG...]           the types that the file pairs with SAME_SHAPE
       compare.py names OURS.h THEIRS.h [FLAG...]  all that the two call by the same nccl name

It prints each difference, and then how much it has compared.
"""
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from typing import Dict, Iterator, List, Optional, Tuple

SEEN_THROUGH = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")


@dataclass
class Entry:
    """One of the compiler's debugging entries."""

    tag: str
    attributes: Dict[str, str] = field(default_factory=dict)
    children: List["Entry"] = field(default_factory=list)
    type: Optional["Entry"] = None

    def name(self) -> str:
        return self.attributes.get("name", "").split(": ")[-1]

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute, "0").split()[0], 0)


def compile_entries(source: str, flags: List[str]) -> List[Entry]:
    with tempfile.NamedTemporaryFile(suffix=".o") as output:
        command = ["cc", "-D_GNU_SOURCE", "-w", "-gdwarf-4", "-fno-eliminate-unused-debug-types"]
        command += [*flags, "-c", "-xc", "-", "-o", output.name]
        if subprocess.run(command, input=source, text=True, check=False).returncode:
            sys.exit(1)
        dump = subprocess.check_output(["readelf", "--debug-dump=info", output.name], text=True)
    entries: Dict[int, Entry] = {}
    parents: List[Entry] = []
    for line in dump.splitlines():
        head = re.match(r" <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)", line)
        attribute = re.match(r" +<\w+> +DW_AT_(\w+) *: (.*)", line)
        if head:
            entry = entries[int(head[2], 16)] = Entry(head[3])
            del parents[int(head[1]) :]
            if parents and entry.tag != "unspecified_parameters":
                parents[-1].children.append(entry)
            parents.append(entry)
        elif attribute:
            parents[-1].attributes[attribute[1]] = attribute[2].strip()
    for entry in entries.values():
        if "type" in entry.attributes:
            entry.type = entries[int(entry.attributes["type"].strip("<>"), 16)]
    return list(entries.values())


def bare(entry: Optional[Entry]) -> Optional[Entry]:
    while entry and entry.tag in SEEN_THROUGH:
        entry = entry.type
    return entry


def size_of(entry: Optional[Entry]) -> int:
    entry = bare(entry)
    if not entry:
        return 0
    if entry.tag != "array_type":
        return 8 if entry.tag == "pointer_type" else entry.number("byte_size")
    size = size_of(entry.type)
    for bounds in entry.children:
        size *= bounds.number("count") or bounds.number("upper_bound") + 1
    return size


def leaves(entry: Optional[Entry], name: str, offset: int = 0) -> Iterator[Tuple[int, str, Entry]]:
    """The scalars, unions and strings that it is made of, with their offsets and names."""
    entry = bare(entry)
    if entry and entry.tag == "structure_type":
        for member in entry.children:
            at = offset + member.number("data_member_location")
            yield from leaves(member.type, f"{name}.{member.name()}", at)
    elif entry and entry.tag == "array_type" and size_of(entry.type) > 1:
        for at in range(0, size_of(entry), size_of(entry.type)):
            yield from leaves(entry.type, name, offset + at)
    elif entry:
        yield offset, name, entry


def is_float(entry: Entry) -> bool:
    return "float" in entry.attributes.get("encoding", "")


def is_opaque(entry: Optional[Entry]) -> bool:
    entry = bare(entry)
    return not entry or "declaration" in entry.attributes


def differences(ours: Optional[Entry], theirs: Optional[Entry], name: str, depth: int = 4) -> Iterator[str]:
    """Names and signs may differ. So may what a pointer leads to, if either side does not say."""
    ours, theirs = bare(ours), bare(theirs)
    if ours and theirs and "subroutine_type" in (ours.tag, theirs.tag):
        if ours.tag != theirs.tag or len(ours.children) != len(theirs.children):
            yield f"{name} has {len(ours.children)} parameters, not {len(theirs.children)}"
            return
        yield from differences(ours.type, theirs.type, f"{name}'s result", depth)
        for index, (own, other) in enumerate(zip(ours.children, theirs.children)):
            yield from differences(own.type, other.type, f"{name}'s parameter {index + 1}", depth)
        return
    if size_of(ours) != size_of(theirs):
        yield f"{name} has {size_of(ours)} bytes, not {size_of(theirs)}"
        return
    their_leaves = list(leaves(theirs, name))
    others = {offset: leaf for offset, _, leaf in their_leaves}
    unions = [range(at, at + size_of(leaf)) for at, _, leaf in their_leaves if leaf.tag == "union_type"]
    for offset, path, own in leaves(ours, name):
        leaf = others.get(offset)
        if any(offset in union for union in unions):
            continue
        if not leaf or size_of(own) != size_of(leaf) or is_float(own) != is_float(leaf):
            yield f"{path} is not what they have at offset {offset}"
        elif own.tag == leaf.tag == "pointer_type" and depth:
            if not is_opaque(own.type) and not is_opaque(leaf.type):
                yield from differences(own.type, leaf.type, path, depth - 1)


def variables(entries: List[Entry], prefix: str) -> Dict[str, Entry]:
    return {
        entry.name()[len(prefix) :]: entry
        for entry in entries
        if entry.tag == "variable" and entry.name().startswith(prefix)
    }


def compare_pairs(path: str, flags: List[str]) -> Tuple[int, List[str]]:
    entries = compile_entries(f'#include "{path}"\n', flags)
    theirs = variables(entries, "theirs_")
    found = []
    for name, ours in variables(entries, "ours_").items():
        found += list(differences(ours.type, theirs[name].type, name))
    return len(theirs), found


def read_header(path: str, flags: List[str]) -> Tuple[Dict[str, Entry], Dict[str, int]]:
    """Its types and calls, and the values of its constants."""
    source = f'#include "{path}"\n'
    text = subprocess.check_output(["cc", *flags, "-E", "-dD", "-xc", "-"], input=source, text=True)
    for call in sorted(set(re.findall(r"(?<!#define )\bp(nccl\w+) *\(", text))):
        source += f"typedef __typeof__({call}) *{call}_call;\n"
    for macro in re.findall(r"(?m)^#define (NCCL_\w+) +\(?(?:-?\d|INT_MIN)", text):
        source += f"enum {{ {macro}_value = (int)({macro}) }};\n"
    entries = [each for each in compile_entries(source, flags) if each.name().lower().startswith("nccl")]
    types = {each.name(): each for each in entries if each.tag == "typedef"}
    values = {each.name(): each.number("const_value") for each in entries if each.tag == "enumerator"}
    return types, values


def misplaced_members(ours: Entry, theirs: Entry) -> Iterator[str]:
    offsets = {path: offset for offset, path, _ in leaves(theirs, ours.name())}
    for path, offset in {path: offset for offset, path, _ in leaves(ours, ours.name())}.items():
        if offsets.get(path, offset) != offset:
            yield f"{path} is at offset {offset}, not {offsets[path]}"


def compare_names(our_path: str, their_path: str, flags: List[str]) -> Tuple[int, List[str]]:
    our_types, our_values = read_header(our_path, flags)
    their_types, their_values = read_header(their_path, flags)
    types = sorted(our_types.keys() & their_types.keys())
    values = sorted(our_values.keys() & their_values.keys())
    found = []
    for name in types:
        found += list(differences(our_types[name], their_types[name], name))
        found += list(misplaced_members(our_types[name], their_types[name]))
    for name in values:
        if our_values[name] != their_values[name]:
            found.append(f"{name} is {our_values[name]}, not {their_values[name]}")
    return len(types) + len(values), found


def main() -> int:
    if sys.argv[1] == "pairs":
        count, found = compare_pairs(sys.argv[2], sys.argv[3:])
    else:
        count, found = compare_names(sys.argv[2], sys.argv[3], sys.argv[4:])
    print(*found, f"{count} compared, {len(found)} differ", sep="\n")
    return 1 if found or not count else 0


if __name__ == "__main__":
    sys.exit(main())
