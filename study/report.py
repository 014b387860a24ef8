"""report.html, with each table and figure as files beside it. It is a pure function of the --out folder."""

import stat
from collections.abc import Iterator
from pathlib import Path

from study import charts, comparisons, findings, grid, result_figures, result_tables, sheets, stats
from study.charts import Figure
from study.comparisons import Comparison
from study.data_figures import data_figures, pca_figures, read_survey
from study.plan import load
from study.results import Results, read
from study.sheets import Table, escape
from visual_curricula.machine.disk import locked, write_text

Item = Table | Figure
FORMS = {"md": sheets.as_markdown, "csv": sheets.as_csv, "tex": sheets.as_latex}
# The policy forbids scripts and every request, so that a shared report can reach nobody.
HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Visual curricula: report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; background: white; max-width: 1180px;
  margin: 0 auto; padding: 12px 16px 60px; overflow-wrap: break-word }
h1 { font-size: 1.6em; margin-bottom: .3em } h2 { margin-top: 2em; border-bottom: 2px solid #1d2329 }
h3, summary { font-size: 1.05em; font-weight: 600; margin: 1.6em 0 .4em } summary { cursor: pointer; margin-top: .9em }
p, li { max-width: 85ch }
.note { font-size: .87em; color: #4a545e; margin: .25em 0; max-width: 130ch } a { color: #005a8d }
nav p { margin: .3em 0; max-width: none } nav a { margin-right: .7em; white-space: nowrap; display: inline-block }
.warning { border-left: 4px solid #D55E00; background: #fff4ec; padding: .5em .8em }
.scroll { overflow-x: auto; margin: .6em 0 }
table { border-collapse: collapse; font-size: .87em; font-variant-numeric: tabular-nums }
th, td { padding: 2px 9px; text-align: left; vertical-align: top } td { white-space: nowrap }
td:last-child:not(.number) { white-space: normal; min-width: 11em }
th { vertical-align: bottom; border-bottom: 1.5px solid #1d2329 } .starts td { border-top: 1px solid #cfd4d9 }
.number { text-align: right } .paper { background: #f1f3f5; color: #4a545e } small { color: #66707a }
.flag { display: block; color: #9a3412; font-size: .88em; white-space: normal; min-width: 7em; max-width: 16em;
  margin-left: auto }
.panels { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 280px), 1fr)); gap: 14px 10px;
  align-items: start; margin: .6em 0 } svg { max-width: 520px }
@media (max-width: 600px) { body { padding: 8px } table { font-size: .75em } th, td { padding: 2px 4px } }
</style>
"""


def _scored(
    results: Results, name: str, parts: tuple[str, ...], found: list[Comparison], margin: float
) -> Iterator[Item]:
    """A table of scores, and its comparisons."""
    if blocks := results.blocks(*parts):
        table = result_tables.table_of(results, name, blocks)
        yield table
        if mine := [comparison for comparison in found if comparison.block.part in parts]:
            yield comparisons.table(results, name, table.title.partition(". ")[0], mine, margin)


def main_paper(results: Results, found: list[Comparison], margin: float) -> Iterator[Item]:
    for part in ("2", "3", "4", "5", "6", "7", "8"):
        yield from _scored(results, part, (part,), found, margin)
        if part == "6" and results.blocks("2", "3", "4", "5"):
            yield result_tables.convergence_table(results)
    if blocks := results.blocks("2", "3", "4"):
        yield result_figures.scores_figure(
            results, "figure-6", "Figure 6. Top-1 accuracy by mode", blocks, grid.IMAGE_TASKS
        )
    if blocks := results.blocks("fig7a", "fig7b"):
        yield result_figures.baselines_figure(results, blocks)
    if blocks := results.blocks("2", "3"):
        yield result_figures.scores_figure(results, "figure-9", "Figure 9. Shape bias by mode", blocks, [grid.SHAPE])
        yield result_tables.shape_table(results, blocks)
        yield findings.table(results, found, margin)


def video_study(results: Results, found: list[Comparison], margin: float) -> Iterator[Item]:
    for part in ("S1", "S2", "S3", "S4", "age", "controls"):
        yield from _scored(results, part, (part,), found, margin)
        if part == "S3" and "homeview" in results.plan.surveys:
            yield result_tables.people_table(results, read_survey(results, "homeview"))
    if blocks := results.blocks("age"):
        yield result_figures.scores_figure(
            results, "figure-age", "Top-1 accuracy by age order", blocks, grid.CLIP_TASKS
        )
    yield from pca_figures(results)
    for part in result_figures.ABLATIONS:
        if blocks := results.blocks(part):
            yield result_figures.ablation_figure(results, part, blocks)
    yield from _scored(results, "ablations", tuple(result_figures.ABLATIONS), found, margin)


def own_experiments(results: Results, found: list[Comparison], margin: float) -> Iterator[Item]:
    if blocks := results.blocks(grid.OWN):
        yield from _scored(results, grid.OWN, (grid.OWN,), found, margin)
        tasks = list(dict.fromkeys(task for block in blocks for task in block.tasks))
        yield result_figures.scores_figure(results, "figure-own", "Your scores by mode", blocks, tasks)


def introduction(results: Results, margin: float) -> str:
    study, done = results.plan.study, [run for run in results.runs.values() if not run.fault]
    data = ", ".join(grid.DATASETS[name] for name in study.data)
    lines = [
        "<h1>Does the order of visual experience change what a model learns?</h1>",
        f"<p>Preset <b>{escape(study.preset)}</b>, with {len(done)} of {len(results.runs)} runs trained. "
        + (
            f"Folders were given for {data}; the built-in house stands in for the rest."
            if data
            else "All data is the built-in house."
        )
        + (f" Flags for pretrain.py: <code>{escape('; '.join(study.flags))}</code>." if study.flags else "")
        + "</p>",
    ]
    if study.preset == "smoke":
        lines.append('<p class="warning">The smoke preset only checks the code. Its scores mean nothing.</p>')
    if faults := sum(bool(run.fault or run.reason or run.collapsed) for run in results.runs.values()):
        link = f'<a href="#faults">{faults} of the runs</a>'
        lines.append(f'<p class="warning">Missing, unfinished, failed or collapsed: {link}.</p>')
    if unchecked := sum(run.unchecked for run in results.runs.values()):
        lines.append(
            f'<p class="warning">{unchecked} of the runs are marked <b>unchecked</b>: their code, data or files have '
            "changed or moved since they were scored, or they are of format 1, which did not record its code. "
            "The study's own command checks all but the last kind.</p>"
        )
    lines.append(
        "<p><b>dev</b> is the developmental order and <b>anti</b> its reverse; <b>early</b> and <b>late</b> hold its "
        "first and last setting; <b>shuffled</b> has dev's steps in random order. All get the same budget. "
        f"A score is <b>better</b> or <b>worse</b> (higher or lower) at a corrected p below {stats.ALPHA}, "
        f"<b>equivalent</b> when the difference is shown to lie within ±{margin:g} points, and otherwise "
        "<b>undecided</b>, which is no evidence that order has no effect.</p>"
    )
    return "\n".join(lines)


def item_html(item: Item) -> str:
    body = charts.as_html(item) if isinstance(item, Figure) else sheets.as_html(item) * bool(item.rows)
    body = f'<p class="note">{escape(" ".join(item.notes))}</p>{body}'
    if item.folded:
        return f'<details id="{item.name}"><summary>{escape(item.title)}</summary>{body}</details>\n'
    return f'<section id="{item.name}"><h3>{escape(item.title)}</h3>{body}</section>\n'


def contents(sections: dict[str, list[Item]]) -> str:
    lines = []
    for heading, items in sections.items():
        named = [(item.name, item.title.partition(". ")[0].partition(":")[0]) for item in items]
        links = [
            f'<a href="#{name}">{escape(title)}</a>' for name, title in named if not name.startswith(("comp", "faults"))
        ]
        lines += [f"<p><b>{heading}:</b> {' '.join(links)}</p>"] * bool(links)
    return f"<nav>{''.join(lines)}</nav>"


def write(out: Path, margin: float = 1.0, embed_frames: bool = False) -> Path:
    load(out)  # a mistyped --out must not be made by the lock
    with locked(out / ".report.lock"):
        results = read(out)
        found = [one for block in results.plan.blocks for one in comparisons.compare(results, block, margin)]
        headline = [one for one in found if one.block.part in ("2", "3", "4", "5", "7", "8", "age", grid.OWN)]
        curved = results.blocks("2", "3", "4", "5", "7", "8", "age", grid.OWN) or results.blocks("S1", "S2")[:1]
        faults, scores = result_tables.run_tables(results)
        sections: dict[str, list[Item]] = {
            "Summary": [comparisons.overview(results, headline)] if headline else [],
            "The main paper": list(main_paper(results, found, margin)),
            "The infant video study": list(video_study(results, found, margin)),
            "Your experiments": list(own_experiments(results, found, margin)),
            "The data": list(data_figures(results, embed_frames)),
            "The runs": [*(result_figures.curve_figures(results, curved) if curved else []), faults],
        }
        page = [HEAD, introduction(results, margin), contents(sections)]
        for heading, items in sections.items():
            page += [f"<h2>{heading}</h2>\n", *map(item_html, items)] if items else []

        files = {out / "tables" / "scores.csv": sheets.as_csv(scores)}
        for item in (item for items in sections.values() for item in items):
            if isinstance(item, Table):
                files |= {out / "tables" / f"{item.name}.{suffix}": form(item) for suffix, form in FORMS.items()}
            else:
                files[out / "figures" / f"{item.name}.svg"] = charts.as_svg(item)
        files[out / "report.html"] = "".join(page) + "</html>\n"
        private = any(not picture.stat().st_mode & stat.S_IROTH for picture in out.glob("data/*/*.png"))
        for path, text in files.items():
            write_text(path, text, private=private and "data:image" in text)
    return out / "report.html"
