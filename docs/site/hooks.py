"""Brings the changelog and the examples into the site, so that a link which works in the repository works there too."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from pygments.formatters import HtmlFormatter

CHECKOUT = Path(__file__).parents[2]
_LANGUAGES = {".toml": "toml", ".py": "python", ".yaml": "yaml"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """What lies outside docs/ keeps its path. An example's folder becomes one page: its README, and then its files."""
    added: dict[str, str] = {"site/code.css": HtmlFormatter().get_style_defs(".codehilite")}
    for file in (CHECKOUT / "CHANGELOG.md", *CHECKOUT.glob("examples/*.ipynb")):
        added[file.relative_to(CHECKOUT).as_posix()] = file.read_text()
    for readme in CHECKOUT.glob("examples/*/README.md"):
        package = readme.parent
        sources = [package / "pyproject.toml", *sorted(package.glob("runner_*/**/*.*"))]
        added[readme.relative_to(CHECKOUT).as_posix()] = readme.read_text() + "".join(
            f"\n## `{it.relative_to(package)}`\n\n```{_LANGUAGES[it.suffix]}\n{it.read_text()}```\n"
            for it in sources
            if it.suffix in _LANGUAGES
        )
    for path, content in added.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    here = posixpath.dirname(page.file.src_uri)
    folder = CHECKOUT / here if page.file.generated_by else CHECKOUT / "docs" / here

    def on_the_site(link: re.Match[str]) -> str:
        target = folder / link[0] / "README.md" if (folder / link[0]).is_dir() else folder / link[0]
        path = posixpath.relpath(target, CHECKOUT).removeprefix("docs/")
        return posixpath.relpath(path, here or ".") if target.exists() else link[0]

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", on_the_site, markdown)
