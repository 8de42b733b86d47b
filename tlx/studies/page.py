"""One HTML page for a folder's studies. It has no scripts, and fetches nothing."""

import base64
from collections.abc import Sequence
from html import escape

from tlx.studies import tables
from tlx.studies.figures import figures
from tlx.studies.results import Results

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 84rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 3rem } h3, summary { font-size: 1rem; font-weight: 600; margin: 1.5rem 0 .5rem }
p, figcaption { color: #555; margin: .5rem 0 } summary { cursor: pointer }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #ddd; text-align: left;
  vertical-align: top }
th { border-bottom: 2px solid #222 } .scores td + td { white-space: nowrap }
.settings td:nth-child(n+3) { font: 13px/1.7 ui-monospace, monospace }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(36rem, 100%), 1fr));
  gap: 1rem } figure { margin: 0 } img { width: 100% }
"""


def page(every: Sequence[Results]) -> str:
  title = escape(every[0].title if len(every) == 1 else f"{len(every)} studies")
  links = (f'<li><a href="#s{n}">{escape(each.title)}</a></li>' for n, each in enumerate(every))
  return "\n".join(
    [
      '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
      '<meta name="viewport" content="width=device-width">',
      f"<title>{title}</title>\n<style>{_STYLE}</style>",
      f"<h1>{title}</h1>\n<ul>{''.join(links)}</ul>" if len(every) > 1 else "",
      *map(_section, range(len(every)), every),
      "</html>\n",
    ]
  )


def _section(number: int, results: Results) -> str:
  parts = [f'<h2 id="s{number}">{escape(results.title)}</h2>']
  parts.append(_table("scores", tables.cells(results)))
  parts += [f"<p>{escape(note)}</p>" for note in (tables.legend(results), *results.notes())]
  if images := "\n".join(_figure(*each) for each in figures(results)):
    parts.append("<h3>Learning curves: the mean of the seeds, and their range</h3>")
    parts.append(f'<div class="figures">\n{images}\n</div>')
  if differences := results.differences():
    header = ["Variant", "Stage", "Setting", "In the baseline", "In the variant"]
    parts.append(_folded("How the variants differ", "settings", [header, *differences], True))
  runs = (
    (variant, stage, task, run)
    for variant in results.variants
    for task, cell in results.cells(variant)
    for stage, run in cell["runs"].items()
  )
  parts.append(_folded("Runs", "settings", [["Variant", "Stage", "Task", "Folder"], *runs], False))
  return "\n".join(parts)


def _folded(title: str, kind: str, rows: Sequence[Sequence[str]], is_open: bool) -> str:
  return f"<details{' open' * is_open}><summary>{title}</summary>\n{_table(kind, rows)}</details>"


def _table(kind: str, rows: Sequence[Sequence[str]]) -> str:
  def line(tag: str, row: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>\n"

  body = line("th", rows[0]) + "".join(line("td", row) for row in rows[1:])
  return f'<div class="wide"><table class="{kind}">\n{body}</table></div>'


def _figure(caption: str, svg: bytes) -> str:
  source, caption = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}", escape(caption)
  return f'<figure><figcaption>{caption}</figcaption><img alt="{caption}" src="{source}"></figure>'
