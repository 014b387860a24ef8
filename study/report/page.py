"""report.html, with each table and figure as files beside it. It is a pure function of the --out folder."""

import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from study import by_hand, papers, stats
from study.comparisons import Comparison, compare
from study.experiments import OWN
from study.plan import FILE, with_primary
from study.report import answer, charts, figures, findings, own_sections, paper_sections, score_tables, tables, wording
from study.report.charts import Figure
from study.report.data_figures import data_figures
from study.report.tables import Table, escape
from study.results import Results, read_results, read_score
from visual_curricula.machine.disk import locked, write_text
from visual_curricula.machine.messages import UserError

Item = Table | Figure
FORMS = {"md": tables.as_markdown, "csv": tables.as_csv, "tex": tables.as_latex}
MEANINGS = {
    "dev": "is the developmental order",
    "anti": "is its reverse",
    "early": "holds its first setting",
    "late": "holds its last setting",
    "shuffled": "has its steps in random order",
    "mixed": "has its settings mixed within every batch",
    "ordinary": "is training with no curriculum",
}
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
nav { margin-top: 1em }
nav p { margin: .3em 0; max-width: none } nav a { margin-right: .7em; display: inline-block }
.warning { border-left: 4px solid #D55E00; background: #fff4ec; padding: .5em .8em }
.answer { border-left: 4px solid #0072B2; background: #f2f8fc; padding: .3em .9em; margin: .8em 0; max-width: 92ch }
.answer p, .answer ul { margin: .4em 0 } .answer ul { padding-left: 1.2em }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f1f3f5; padding: .6em .8em; font-size: .87em }
.scroll { overflow-x: auto; margin: .6em 0 }
table { border-collapse: collapse; font-size: .87em; font-variant-numeric: tabular-nums }
th, td { padding: 2px 9px; text-align: left; vertical-align: top } td { white-space: nowrap }
td:last-child:not(.number) { white-space: normal; min-width: 11em }
th { vertical-align: bottom; border-bottom: 1.5px solid #1d2329 } .starts td { border-top: 1px solid #cfd4d9 }
.number { text-align: right } .paper { background: #f1f3f5; color: #4a545e } small { color: #66707a }
.flag { display: block; color: #9a3412; font-size: .88em; white-space: normal; min-width: 7em; max-width: 16em;
  margin-left: auto }
.panels { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 330px), 1fr)); gap: 14px 10px;
  align-items: start; margin: .6em 0 } svg { max-width: 520px }
@media (max-width: 600px) { body { padding: 8px } table { font-size: .75em } th, td { padding: 2px 4px }
  td:not(.number) { white-space: normal } }
</style>
"""


def without_unmeasured(results: Results) -> Results:
    """For example, a supervised run's own head can be scored only on a test that has its classes."""

    def is_shown(name: str) -> bool:
        metric = results.plan.metrics[name]
        if not metric.optional or name == results.plan.study.primary:
            return True
        return any(not isinstance(read_score(run, metric, None)[0], str) for run in results.runs.values())

    experiments = [replace(each, metrics=list(filter(is_shown, each.metrics))) for each in results.plan.experiments]
    return replace(results, plan=replace(results.plan, experiments=experiments))


def warnings(results: Results) -> Iterator[str]:
    """As plain sentences, which also follow the answer in the terminal."""
    if "smoke" in results.plan.study.preset:
        yield answer.SMOKE
    if faults := sum(bool(run.fault or run.reason or run.collapsed) for run in results.runs.values()):
        yield f"{faults} of the {len(results.runs)} runs are missing, unfinished, failed or collapsed."
    unchecked = sum(run.unchecked for run in results.runs.values())
    if results.by_hand:
        yield (
            "These runs were started by hand. Runs are averaged only if their code and data agree, but nothing shows "
            "that today's code and data would give these scores, or that runs with different settings "
            "had the same code."
        )
        if unchecked:
            yield f"{unchecked} are marked unchecked: their curriculum was edited since, or they are of format 1."
    elif unchecked:
        yield (
            f"{unchecked} of the runs are marked unchecked: their code, data or files have changed or moved since "
            "they were scored, or they are of format 1, which did not record its code. "
            "The study's own command checks all but the last kind."
        )


def opening(results: Results, paragraphs: list[list[str]], margin: float) -> str:
    study, done = results.plan.study, sum(not run.fault for run in results.runs.values())
    lines = ["<h1>Does the order of visual experience change what a model learns?</h1>"]
    for first, *rest in paragraphs:
        items = "".join(f"<li>{escape(sentence)}</li>" for sentence in rest)
        lines.append(f'<div class="answer"><p><b>{escape(first)}</b></p><ul>{items}</ul></div>')
    lines += [f'<p class="warning">{escape(warning)}</p>' for warning in warnings(results)]
    about = [f"Preset {study.preset}, with {done} of {len(results.runs)} runs trained."]
    if any(each.part != OWN for each in results.plan.experiments):
        given = wording.listed([title for name, title in papers.DATASETS.items() if name in study.data])
        about.append(
            f"Folders were given for {given}; the built-in house stands in for the papers' other data."
            if given
            else "The built-in house stands in for all the papers' data."
        )
    if study.flags:
        about.append(f"Flags for pretrain.py: {'; '.join(study.flags)}.")
    roles = {condition.role for each in results.plan.experiments for condition in each.conditions.values()}
    meanings = "; ".join(f"<b>{role}</b> {meaning}" for role, meaning in MEANINGS.items() if role in roles)
    lines.append(f'<p class="note">{escape(" ".join(about))} {meanings and meanings + "."}</p>')
    lines.append(
        f'<p class="note">A score is <b>better</b> or <b>worse</b> (higher or lower) at a corrected p '
        f"below {stats.ALPHA}, "
        f"<b>equivalent</b> when the difference is shown to lie within {wording.margin_text(margin)}, and otherwise "
        f"<b>undecided</b>, which is no evidence that there is no effect. {wording.INTERVALS}</p>"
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
        named = [(item.name, re.split(r"\. |:|, which", item.title)[0]) for item in items]
        links = [
            f'<a href="#{name}">{escape(title)}</a>' for name, title in named if not name.startswith("comparisons")
        ]
        if links:
            lines.append(f"<p><b>{heading}:</b> {' '.join(links)}</p>")
    lines.append(
        '<p><b>At the end:</b> <a href="#methods">Methods and command</a> <a href="#faults">Faulty runs</a></p>'
    )
    return f"<nav>{''.join(lines)}</nav>"


def sections_of(results: Results, found: list[Comparison], margin: float, embed_frames: bool) -> dict[str, list[Item]]:
    headline = [one for one in found if one.experiment.part in paper_sections.MAIN_PARTS]
    curved = results.experiments(*paper_sections.MAIN_PARTS, OWN) or results.experiments("S1", "S2")[:1]
    return {
        "Your experiments": list(own_sections.own_experiments(results, found, margin)),
        "The papers in short": [score_tables.verdicts_table(results, headline)] if headline else [],
        "The main paper": list(paper_sections.main_paper(results, found, margin)),
        "The infant video study": list(paper_sections.video_study(results, found, margin)),
        "Robustness": list(own_sections.robustness_items(results)),
        "The data": list(data_figures(results, embed_frames)),
        "Along the runs": list(figures.curve_figures(results, curved)) if curved else [],
    }


def files_of(results: Results, margin: float, embed_frames: bool) -> dict[str, str]:
    """Each file's text by its path. The page comes last."""
    found = [one for experiment in results.plan.experiments for one in compare(results, experiment, margin)]
    sections, faults = sections_of(results, found, margin, embed_frames), score_tables.faults_table(results)
    paragraphs = answer.answer(results, found, findings.outcomes(results, found, margin), margin)
    methods, commands = answer.methods(results, margin), results.plan.study.commands

    page = [HEAD, opening(results, paragraphs, margin), contents(sections)]
    for heading, items in sections.items():
        page += [f"<h2>{heading}</h2>\n", *map(item_html, items)] if items else []
    page += [
        f'<h2 id="methods">Methods</h2><p>{escape(methods)}</p>',
        *(f"<pre>{escape(each)}</pre>" for each in commands),
    ]
    page += [
        '<p class="note">Beside this page, figures/ has each figure as SVG, '
        "and tables/ each table as CSV, Markdown and LaTeX.</p>",
        item_html(faults),
    ]

    plain_answer = [" ".join(paragraph) for paragraph in paragraphs] + list(warnings(results))
    files = {
        "answer.txt": "\n\n".join(map(tables.one_line, plain_answer)) + "\n",
        "methods.txt": "\n\n".join(map(tables.one_line, [methods, *commands])) + "\n",
        "tables/scores.csv": tables.as_csv(score_tables.seeds_table(results)),
    }
    for item in (*(item for items in sections.values() for item in items), faults):
        if isinstance(item, Table):
            files |= {f"tables/{item.name}.{suffix}": form(item) for suffix, form in FORMS.items()}
        else:
            files[f"figures/{item.name}.svg"] = charts.as_svg(item)
    return files | {"report.html": "".join(page) + "</html>\n"}


def write_report(
    out: Path, margin: float | None = None, embed_frames: bool = False, primary: str | None = None
) -> Path:
    """Runs that were started by hand get their report in a folder beside theirs, so that runs/* stays only runs."""
    is_study = (out / FILE).exists()
    if not is_study and not by_hand.run_folders(out):
        raise UserError(
            f"{out} holds no study and no run folders: give the --out of a study, or the folder above your runs"
        )
    target = out if is_study else out.with_name(f"{out.name}-report")
    with locked(target / ".report.lock"):
        results = read_results(out) if is_study else by_hand.read_runs(out)
        results = without_unmeasured(replace(results, plan=with_primary(results.plan, primary)))
        private = any(not picture.stat().st_mode & stat.S_IROTH for picture in out.glob("data/*/*.png"))
        for path, text in files_of(results, margin or results.plan.study.margin, embed_frames).items():
            write_text(target / path, text, private=private and "data:image" in text)
    return target / "report.html"
