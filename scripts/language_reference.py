"""Rewrites the reference in docs/language.md from the docstrings of tilepy.language."""

import inspect
import textwrap
from pathlib import Path
from typing import Any

import tilepy.language as tl

PAGE = Path(__file__).parent.parent / "docs" / "language.md"
HEADING = "## Reference\n"
SECTIONS = {
    "Types and values": ["_types", "_constexpr", "_values"],
    "Programs, loops, hints and debugging": ["_control"],
    "Making and rearranging tiles": ["_shapes", "_slicing"],
    "Memory": ["_memory"],
    "Element by element": ["_elementwise", "math"],
    "Dots, reductions and scans": ["_collectives", "_scaled_dot", "_reductions"],
    "Sorting": ["_sorting"],
    "Random numbers": ["random"],
}


def entry(name: str, member: Any) -> str:
    text = inspect.cleandoc(member.__doc__)
    if not inspect.isclass(member):
        parameters = inspect.signature(getattr(member, "fn", member)).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        name += str(inspect.Signature(bare)).replace("tilepy.language", "tl")
        name = name.replace(repr(tl.PropagateNan.NONE), "tl.PropagateNan.NONE")
    return f"- **`{name}`**\n{textwrap.indent(text, '  ')}\n"


def reference() -> str:
    homes = {f"tilepy.language.{module}": title for title, modules in SECTIONS.items() for module in modules}
    sections: dict[str, list[str]] = {title: [] for title in [*SECTIONS, "Other functions"]}
    for name in tl.__all__:
        if callable(member := getattr(tl, name)):
            sections[homes.get(member.__module__, "Other functions")].append(entry(f"tl.{name}", member))
    methods = {name: member for name, member in vars(tl.tensor_descriptor).items() if name[0] != "_"}
    sections["Memory"] += [entry(f"desc.{name}", member) for name, member in methods.items()]
    for title, module in [("The target", tl.target_info), ("NVIDIA GPUs", tl.extra.cuda)]:
        prefix = module.__name__.replace("tilepy.language", "tl")
        members = {name: getattr(module, name) for name in module.__all__}
        sections[title] = [entry(f"{prefix}.{name}", member) for name, member in members.items() if callable(member)]
    listed = " ".join(f"`{name}`" for name in tl.extra.libdevice.__all__)
    sections["libdevice"] = [f"`tl.extra.libdevice` is {tl.extra.libdevice.__doc__} `help` lists the types.\n\n"]
    sections["libdevice"].append(textwrap.fill(listed, 120) + "\n")
    types = ", ".join(f"`{name}`" for name in tl.__all__ if type(getattr(tl, name)) is tl.dtype)
    sections["Types and values"].insert(0, textwrap.fill(f"The element types are {types}.", 120) + "\n\n")
    body = "".join(f"\n### {title}\n\n{''.join(entries)}" for title, entries in sections.items())
    return f"{HEADING}\n`scripts/language_reference.py` writes this part from the docstrings.\n{body}"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + reference())
