"""report.html: one self-contained page for any set of runs."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from ibcaps_jax.files import write_atomically
from ibcaps_jax.report.formats import render_figure, sanitize_name
from ibcaps_jax.report.groups import Group
from ibcaps_jax.report.parts import Section
from ibcaps_jax.report.table import Table
from ibcaps_jax.report.typography import EMBEDDED_FAMILY, make_font_style
from ibcaps_jax.text import escape_html

HEAD = """<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta name=viewport content="width=device-width, initial-scale=1">
<link rel=icon href="data:,">
<style>body { margin: 2rem auto; max-width: 84rem }</style>"""
# Scoped, so that it leaves the rest of a notebook alone.
STYLE = """<style>
.ibcaps { font: 16px/1.5 ibcaps-cjk, system-ui, sans-serif;
          color: #1a1a1a; background: white; padding: 0 1rem }
.ibcaps h2 { border-bottom: 1px solid #ccc; margin-top: 2.5rem }
.ibcaps :is(p, h2, ul) { max-width: 64rem }
.ibcaps nav { font-size: 14px }
.ibcaps img { max-width: 100% }
.ibcaps table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums;
                font-size: 14px; color: inherit }
.ibcaps :is(th, td) { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
.ibcaps .label { text-align: left }
.ibcaps td:not(.label) { white-space: nowrap }
.ibcaps .wide { overflow-x: auto }
.ibcaps .note { border-left: 4px solid #E69F00; background: #fdf6e6; padding: .3rem .8rem }
</style>"""
CONTAINER_TAG = "<div class=ibcaps>"


def write_page(
    sections: list[Section], path: Path, failures: Mapping[str, str] | None = None
) -> None:
    """Writes `sections` to `path`. `failures` has the error message of each failed run by name."""
    write_atomically(path, render_page(sections, failures))


def render_page(sections: list[Section], failures: Mapping[str, str] | None = None) -> str:
    models = dict.fromkeys(group.model_title for section in sections for group in section.groups)
    heading = escape_html(
        ", ".join(models) if len(models) < 5 else f"A study of {len(models)} models"
    )
    lines = [f"<h1>{heading}</h1>"]
    lines += [_render_note(f"{name} failed: {error}") for name, error in (failures or {}).items()]
    lines += ["<nav><ul>", *map(_render_contents, sections), "</ul></nav>"]
    return f"{HEAD}\n<title>{heading}</title>\n{render_fragment(sections, lines)}\n"


def render_fragment(sections: Iterable[Section], leading_lines: Iterable[str] = ()) -> str:
    """Returns HTML to embed in another page: `leading_lines`, and then `sections`."""
    lines = (line for section in sections for line in _render_section(section))
    body = "\n".join([CONTAINER_TAG, *leading_lines, *lines, "</div>"])
    return f"{STYLE}{make_font_style(body)}\n{body}"


def _make_anchor(section: Section, part_index: int) -> str:
    return f"{sanitize_name(section.name)}-{part_index + 1}"


def _render_contents(section: Section) -> str:
    links = (
        f"<a href=#{_make_anchor(section, index)}>{escape_html(part.heading)}</a>"
        for index, part in enumerate(section.parts)
    )
    title = f"<a href=#{sanitize_name(section.name)}>{escape_html(section.heading)}</a>"
    return f"<li>{title}: {' · '.join(links)}"


def _render_section(section: Section) -> Iterator[str]:
    yield f"<h2 id={sanitize_name(section.name)}>{escape_html(section.heading)}</h2>"
    for index, part in enumerate(section.parts):
        yield f"<h3 id={_make_anchor(section, index)}>{escape_html(part.heading)}</h3>"
        yield f"<p>{escape_html(part.text)}</p>"
        for item in part.items:
            if isinstance(item, Table):
                yield item.render_html()
            else:
                yield _render_image(item, part.heading)
        if index == 0:  # The results come first.
            yield from map(_render_note, section.notes)
    if section.groups:
        yield "<h3>Settings</h3>"
        yield from map(_render_settings, section.groups)


def _render_settings(group: Group) -> str:
    data, environment = group.results["data"], group.results["environment"]
    environments = [run.results["environment"] for run in group.runs]
    versions = [{"commit": each["commit"], **each["versions"]} for each in environments]
    entries = {
        "images": f"{data['train_examples']:,} training, {data['validation_examples']:,} "
        f"validation, {data['test_examples']:,} test",
        "seeds": ", ".join(map(str, group.seeds)),
        "device": f"{environment['devices']} × {environment['device']} ({environment['platform']})",
        **{
            name: ", ".join(dict.fromkeys(str(row.get(name)) for row in versions))
            for name in versions[0]
        },
        **({"code digest": group.code_digest} if group.code_digest else {}),
        **group.settings,
    }
    rows = [[key, str(value)] for key, value in entries.items()]
    table = Table(["Setting", "Value"], rows, label_count=2).render_html()
    return f"<details><summary>{escape_html(group.label)}</summary>{table}</details>"


def _render_note(text: str) -> str:
    return f"<p class=note>{escape_html(text)}</p>"


def _render_image(figure: Figure, description: str) -> str:
    svg = render_figure(figure, "svg").decode()
    if style := make_font_style(svg):  # An image cannot use the page's fonts.
        svg = svg.replace("font-family: '", f"font-family: {EMBEDDED_FAMILY}, '")
        svg = svg.replace("</svg>", f"{style}</svg>")
    content = base64.b64encode(svg.encode()).decode()
    return f'<img alt="{escape_html(description)}" src="data:image/svg+xml;base64,{content}">'
