"""MkDocs' hooks. They make the repository's links work in the site, and the README its first page."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
LINK = re.compile(r"\]\((?!\w+:|#)([^)#\s]+)")


def page_of_header(path: str) -> str:
    """Doxygen's name for it, given that headers of one name have their folder before it."""
    header = Path(path)
    is_unique = len(list((ROOT / "include").rglob(header.name))) == 1
    name = header.name if is_unique else str(header.relative_to("include/optx"))
    return "api/" + name.replace("_", "__").replace("/", "_2").replace(".", "_8") + ".html"


def place_in_site(path: str) -> str:
    """`path` starts from the repository's root."""
    if path == "README.md":
        return "index.md"
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return page_of_header(path) if path.startswith("include/") else f"files/{path}.txt"


def on_files(files: Any, config: Any) -> None:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    api = ROOT / "build/docs/api"
    wanted = {f"api/{path.relative_to(api)}": path for path in api.rglob("*") if path.is_file()}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in LINK.findall(page.read_text(encoding="utf-8")):
            path = (page.parent / target).resolve()
            if (place := place_in_site(str(path.relative_to(ROOT)))).startswith("files/"):
                wanted[place] = path
    for place, path in wanted.items():
        files.append(File.generated(config, place, abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    folder = "" if page.file.src_uri == "index.md" else "docs"
    return LINK.sub(
        lambda link: "](" + place_in_site(posixpath.normpath(posixpath.join(folder, link[1]))), markdown
    )
