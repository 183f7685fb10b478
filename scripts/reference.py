"""Writes docs/reference.md, the index of public names, from the headers. With --check it only compares.

A name without a comment is an error, except for the options and the state of a function that has one.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include" / "optx"
PAGE = ROOT / "docs" / "reference.md"

INTRODUCTION = """# Reference

Every public name, by header, with the start of its comment. The header has the signature, the formula,
the paper and the options, and `./run docs` makes a searchable site of it all.
`<optx/optx.hpp>` includes all but `losses.hpp`, `eigen.hpp`, `torch.hpp`, `cuda.hpp` and `mpi.hpp`. Names in
`optx::detail`, and members marked as for optx's own use, are not public. `scripts/reference.py` writes this
page.
"""

NAME_PATTERNS = [
    r"^#define (\w+)",
    r"^(?:struct|class|enum class|concept|using) (\w+)(?!\w*;)",
    r"^inline constexpr [\w:<>]+ (\w+)(?: =|;)",
    r"^(?!template|requires|typedef)[\w\[][^(=]*?[ &*](operator[^(]+|\w+)\(",
]


def public_lines(text: str) -> Iterator[str]:
    """The lines outside namespace detail."""
    hidden = False
    # The formatter gives a namespace of one line no closing comment.
    for line in re.sub(r"namespace detail \{\n.*\n\}\n", "", text).splitlines():
        if re.match(r"namespace (\w+::)*detail \{", line):
            hidden = True
        elif hidden and re.match(r"\}  // namespace (\w+::)*detail", line):
            hidden = False
        elif not hidden:
            yield line


def declarations(text: str) -> dict[str, str]:
    """From each name declared at the left margin to the first paragraph of its comment."""
    found: dict[str, str] = {}
    comment: list[str] = []
    for line in public_lines(text):
        if line.startswith("///"):
            comment.append(line[3:].strip())
        elif match := next(filter(None, (re.match(pattern, line) for pattern in NAME_PATTERNS)), None):
            if "::" not in line[match.end(1) : match.end(1) + 2]:
                found.setdefault(match[1], "\n".join(comment).split("\n\n")[0].replace("\n", " "))
            comment = []
        elif not line:
            comment = []
    return found


def first_sentence(paragraph: str) -> str:
    sentence = re.split(r"(?<!\bal)(?<! )\. ", paragraph)[0].rstrip(".:")
    escaped = re.sub(
        r"`[^`]*`|[<*]", lambda match: match[0] if len(match[0]) > 1 else "\\" + match[0], sentence
    )
    return f": {escaped}." if sentence else ""


def section(header: Path) -> str:
    names = declarations(header.read_text(encoding="utf-8"))
    bare = [
        name for name, comment in names.items() if not comment and not name.endswith(("Options", "State"))
    ]
    if bare:
        raise SystemExit(f"{header.relative_to(ROOT)}: expected a /// comment above {', '.join(bare)}")
    structs = [name for name, comment in names.items() if not comment and name.endswith(("Options", "State"))]
    lines = [f"- `{name}`{first_sentence(comment)}" for name, comment in names.items() if name not in structs]
    if structs:
        lines.append("- Options and states: " + ", ".join(f"`{name}`" for name in structs) + ".")
    title = header.relative_to(HEADERS)
    return f"\n## [{title}](../include/optx/{title})\n\n" + "\n".join(lines) + "\n" if lines else ""


def main() -> None:
    headers = sorted(HEADERS.rglob("*.hpp"), key=lambda path: (len(path.parts), path))
    page = INTRODUCTION + "".join(section(header) for header in headers if header.parent.name != "detail")
    if "--check" not in sys.argv:
        PAGE.write_text(page, encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page:
        raise SystemExit("docs/reference.md does not match the headers; run scripts/reference.py")


if __name__ == "__main__":
    main()
