"""report.html, with each table and figure as files beside it. It is a pure function of the --out folder."""

import stat
from collections.abc import Iterator
from pathlib import Path

from study import papers, stats
from study.comparisons import Comparison, compare
from study.experiments import OWN
from study.plan import read_plan
from study.report import charts, figures, paper_sections, score_tables, tables, wording
from study.report.charts import Figure
from study.report.data_figures import data_figures
from study.report.tables import Table, escape
from study.results import Results, read_results
from visual_curricula.machine.disk import locked, write_text

Item = Table | Figure
FORMS = {"md": tables.as_markdown, "csv": tables.as_csv, "tex": tables.as_latex}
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
nav p { margin: .3em 0; max-width: none } nav a { margin-right: .7em; white-space: nowrap; display: inline-experiment }
.warning { border-left: 4px solid #D55E00; background: #fff4ec; padding: .5em .8em }
.scroll { overflow-x: auto; margin: .6em 0 }
table { border-collapse: collapse; font-size: .87em; font-variant-numeric: tabular-nums }
th, td { padding: 2px 9px; text-align: left; vertical-align: top } td { white-space: nowrap }
td:last-child:not(.number) { white-space: normal; min-width: 11em }
th { vertical-align: bottom; border-bottom: 1.5px solid #1d2329 } .starts td { border-top: 1px solid #cfd4d9 }
.number { text-align: right } .paper { background: #f1f3f5; color: #4a545e } small { color: #66707a }
.flag { display: experiment; color: #9a3412; font-size: .88em; white-space: normal; min-width: 7em; max-width: 16em;
  margin-left: auto }
.panels { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 280px), 1fr)); gap: 14px 10px;
  align-items: start; margin: .6em 0 } svg { max-width: 520px }
@media (max-width: 600px) { body { padding: 8px } table { font-size: .75em } th, td { padding: 2px 4px } }
</style>
"""


def own_experiments(results: Results, found: list[Comparison], margin: float) -> Iterator[Item]:
    if experiments := results.experiments(OWN):
        names, title = wording.metric_names(experiments), "Your learners and curricula"
        yield score_tables.scores_table(results, OWN, title, experiments, names)
        yield score_tables.comparisons_table(
            results, OWN, title, [one for one in found if one.experiment.part == OWN], margin
        )
        yield figures.scores_figure(results, "figure-own", "Your scores by mode", experiments, names)


def introduction(results: Results, margin: float) -> str:
    study, done = results.plan.study, [run for run in results.runs.values() if not run.fault]
    data = ", ".join(papers.DATASETS[name] for name in study.data)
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
    body = charts.as_html(item) if isinstance(item, Figure) else tables.as_html(item) if item.rows else ""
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
        if links:
            lines.append(f"<p><b>{heading}:</b> {' '.join(links)}</p>")
    return f"<nav>{''.join(lines)}</nav>"


def write_report(out: Path, margin: float = 1.0, embed_frames: bool = False) -> Path:
    read_plan(out)  # a mistyped --out must not be made by the lock
    with locked(out / ".report.lock"):
        results = read_results(out)
        found = [one for experiment in results.plan.experiments for one in compare(results, experiment, margin)]
        headline = [one for one in found if one.experiment.part in (*paper_sections.MAIN_PARTS, OWN)]
        curved = results.experiments(*paper_sections.MAIN_PARTS, OWN) or results.experiments("S1", "S2")[:1]
        faults, scores = score_tables.faults_table(results), score_tables.seeds_table(results)
        sections: dict[str, list[Item]] = {
            "Summary": [score_tables.verdicts_table(results, headline)] if headline else [],
            "The main paper": list(paper_sections.main_paper(results, found, margin)),
            "The infant video study": list(paper_sections.video_study(results, found, margin)),
            "Your experiments": list(own_experiments(results, found, margin)),
            "The data": list(data_figures(results, embed_frames)),
            "The runs": [*(figures.curve_figures(results, curved) if curved else []), faults],
        }
        page = [HEAD, introduction(results, margin), contents(sections)]
        for heading, items in sections.items():
            page += [f"<h2>{heading}</h2>\n", *map(item_html, items)] if items else []

        files = {out / "tables" / "scores.csv": tables.as_csv(scores)}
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
