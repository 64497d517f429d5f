"""Regenerates every table and figure in the README and docs, from experiments/results/.

    python experiments/make_docs.py

A block stands between `<!-- its-name -->` and `<!-- end -->`, and a figure in figures/its_name.png.
"""

import re
from pathlib import Path

from documents import accuracy, figures, fine_tuning, part_whole, settings, speed, verdicts

from ibcaps_jax.files import write_atomically
from ibcaps_jax.report import Table
from ibcaps_jax.report.formats import render_figure

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = (
    accuracy.BLOCKS
    | fine_tuning.BLOCKS
    | part_whole.BLOCKS
    | settings.BLOCKS
    | speed.BLOCKS
    | verdicts.BLOCKS
)


def regenerate_page(page: Path) -> str:
    """Returns the text of `page`, with each block made anew."""

    def render_block(match: re.Match[str]) -> str:
        content = BLOCKS[match[1]]()
        text = content.markdown(padded=False) if isinstance(content, Table) else content
        return f"<!-- {match[1]} -->\n{text}\n<!-- end -->"

    pattern = r"<!-- ([\w-]+) -->\n.*?<!-- end -->"
    return re.sub(pattern, render_block, page.read_text("utf-8"), flags=re.S)


def main() -> None:
    for page in PAGES:
        page.write_text(regenerate_page(page), "utf-8")
    for name, plot in (figures.FIGURES | part_whole.FIGURES).items():
        write_atomically(ROOT / f"docs/figures/{name}.png", render_figure(plot(), "png"))


if __name__ == "__main__":
    main()
