"""The papers' tables, from our runs, with the papers' own figures beside them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

from study import grid, plan, published, wording
from study.grid import UNTRAINED, Block
from study.results import Results, Sample
from study.sheets import PAPERS, Cell, Table, Value

Log = list[dict[str, Any]]
TITLES = {
    "2": "Table 2. Blur, movement and lighting",
    "3": "Table 3. Scene complexity",
    "4": "Table 4. Temp-MoCo under movement and complexity",
    "5": "Table 5. BYOL under movement and complexity",
    "6": "Table 6. Convergence of the loss",
    "7": "Table 7. MoCo with a queue 16 times as long",
    "8": "Table 8. Temp-MoCo with twice the budget",
    "S1": "Table S1. Retrieval after each stage (SSv2 in the paper)",
    "S2": "Table S2. Retrieval after each stage (UCF101 in the paper)",
    "S3": "Table S3. The people filmed",
    "S4": "Table S4. The fall in loss in each stage",
    "age": "Linear probes after the age curriculum",
    "controls": "Controls for motion and for edge density",
    "ablations": "Ablations of Figures S3 to S5",
    "shape": "Shape bias",
    grid.OWN: "Your learners and curricula",
}


def final_loss(log: Log) -> float:
    return log[-1]["loss"]


def convergence(log: Log, share: float, filling: float = 0) -> float | str:
    """Appendix D: the fall in loss over the last `share` of the epochs, in percent of the whole fall.

    The loss is too low for the `filling` steps in which a queue still holds noise. So the fall starts at the
    highest epoch up to the first that has none of them.
    """
    first = [log[0], *(line for before, line in pairwise(log) if before["step"] - log[0]["step"] < filling)]
    last = min(max(round(share * len(log)), 1), len(log) - 1)
    whole = max(line["loss"] for line in first) - log[-1]["loss"]
    return 100 * (log[-1 - last]["loss"] - log[-1]["loss"]) / whole if whole > 0 else "did not fall"


def stage_drop(log: Log, stage: int) -> float | str:
    """100 x the mean loss over a stage's first fifth less that over its last: the authors' stage has 5 epochs."""
    losses = [line["loss"] for line in log if 3 * line["epoch"] // len(log) == stage]
    fifth = max(len(losses) // 5, 1)
    return 100 * (fmean(losses[:fifth]) - fmean(losses[-fifth:])) if len(losses) > 1 else "too short"


def _cell(samples: dict[str, Sample], arm: str, digits: int = 2) -> Cell:
    return samples[arm].value(digits) if arm in samples else None


def no_gain(results: Results, blocks: Sequence[Block], tasks: Sequence[str]) -> list[str]:
    """A curriculum cannot be seen to change what was never learned."""
    found = []
    for block, task in ((b, t) for b in blocks if b.untrained for t in tasks if t in b.tasks and t != grid.SHAPE):
        means = {arm: fmean(sample.values) for arm, sample in results.scores(block, task).items() if sample.values}
        if UNTRAINED in means and len(means) > 1 and means[UNTRAINED] >= max(means.values()):
            found.append(f"{wording.block_title(block)} on {grid.task_title(results.plan.study, task)}")
    if not found:
        return []
    return [
        f"No mode beats the untrained encoder, so the order can have shown little: {'; '.join(dict.fromkeys(found))}."
    ]


def scores_table(results: Results, name: str, blocks: Sequence[Block]) -> Table:
    """The layout of Tables 2 to 5, 7 and 8: a row a mode, with the last epoch's loss and each task's score."""
    study, rows, theirs = results.plan.study, [], []
    all_tasks = list(dict.fromkeys(t for block in blocks for t in block.tasks if t != grid.SHAPE or name == grid.OWN))
    tasks = grid.distinct(study, all_tasks)
    for block in blocks:
        losses = results.from_logs(block, final_loss)
        scores = [results.scores(block, task) if task in block.tasks else {} for task in tasks]
        for arm in results.arms(block):
            condition = block.variant if block.data == "homeview" and block.variant else block.curriculum
            row: list[Cell] = [condition, wording.learner(block), wording.mode(block, arm), _cell(losses, arm, 3)]
            rows.append(row + [_cell(samples, arm) for samples in scores])
            if name == "age":
                theirs.append(published.PROBES.get((block.learner, arm), []))
            else:
                theirs.append(published.RESULTS.get((name, block.learner, block.curriculum, arm), []))
    header = ["Condition", "Model", "Mode", "Training loss", *(f"{grid.task_title(study, task)} (%)" for task in tasks)]
    notes = [wording.SEEDS, *wording.caveats(study, blocks, all_tasks, any(theirs)), *no_gain(results, blocks, tasks)]
    if any(theirs):
        headings = ["loss"] * (name != "age") + [grid.TASKS[task].title for task in all_tasks]
        header += [PAPERS + heading for heading in headings]
        rows = [[*row, *(values or [None] * len(headings))] for row, values in zip(rows, theirs, strict=True)]
    if name == "controls":
        target = max(results.settings(block)["edge_target"] for block in blocks)
        notes.append(f"Temporal: clips of one frame. Spatial: clips with edge ratios near {target:g} (paper: 0.05).")
    if name == "age" and any(theirs):
        notes.append("The paper's columns here are the scores stored with its authors' code, for a 12-layer VideoMAE.")
    return Table(f"table-{name}", TITLES[name], header, rows, notes, labels=2)


def shape_table(results: Results, blocks: Sequence[Block]) -> Table:
    rows: list[list[Cell]] = [
        [block.curriculum, wording.learner(block), *(s.value() for s in results.scores(block, grid.SHAPE).values())]
        for block in blocks
    ]
    files = {plan.score_name(results.plan.study, grid.SHAPE, epoch) for epoch in (None, 0)}
    scores = (run.scores.get(file) or {} for run in results.runs.values() for file in files)
    reasons = sorted({str(score["reason"]) for score in scores if score.get("reason")})
    notes = [
        f"Shape answers, in percent of shape and texture answers. {wording.SEEDS}",
        *[f"A seed's figure is undefined where: {'; '.join(reasons[:5])}."] * bool(reasons),
        *wording.caveats(results.plan.study, blocks, [grid.SHAPE]),
    ]
    return Table("table-shape", TITLES["shape"], ["Condition", "Model", *results.arms(blocks[0])], rows, notes, 1)


def convergence_table(results: Results) -> Table:
    blocks = results.blocks("2", "3", "4", "5")
    blocks.sort(key=lambda block: list(wording.ENDS).index(block.curriculum))
    rows: list[list[Cell]] = []
    for block in blocks:
        settings, share = results.settings(block), 2 / 24 if block.data == "saycam" else 10 / 200
        filling = (settings.get("moco_k") or 0) / settings["batch_size"]
        samples = results.from_logs(block, partial(convergence, share=share, filling=filling))
        ours = [_cell(samples, arm) for arm in grid.FIVE_MODES]
        rows.append(
            [block.curriculum, wording.learner(block), *ours, *published.CONVERGENCE[block.learner, block.curriculum]]
        )
    header = ["Condition", "Model", *grid.FIVE_MODES, *(PAPERS + arm for arm in grid.FIVE_MODES[:4])]
    notes = [
        "The fall in loss over the last twentieth of the epochs (Temp-MoCo: twelfth), in percent of the fall over "
        "the whole run. That starts after the rise in which a queue fills. A run whose loss did not fall has none. "
        f"{wording.SEEDS}",
        *wording.caveats(results.plan.study, blocks, [], paper=True),
    ]
    return Table("table-6", TITLES["6"], header, rows, notes, labels=1)


def retrieval_table(results: Results, block: Block) -> Table:
    ks, (task,), study = ("1", "5", "10"), block.tasks, results.plan.study
    epochs = results.settings(block)["epochs"]
    rows: list[list[Cell]] = []
    for stage in range(4):
        for arm in block.arms if stage else [UNTRAINED]:
            kept = results.plan.runs[results.of(block, arm)[0].name].kept
            end = min(kept, key=lambda epoch: abs(3 * epoch - stage * epochs)) if stage in (1, 2) else None
            theirs = published.RETRIEVAL[str(stage), arm][3 * (task == "ucf101") :][:3]
            rows.append([str(stage), arm, *(_cell(results.scores(block, task, k, end), arm) for k in ks), *theirs])
    ours = [f"Top-{k} (%)" for k in ks]
    notes = [
        f"VideoMAE on {grid.task_title(study, task)}: test clips with one of their class among the k nearest. "
        f"{wording.SEEDS}",
        *wording.caveats(study, [block], paper=True),
        f"The paper's runs had 12 layers; ours are {results.settings(block)['arch']}.",
    ]
    header = ["Stage", "Curriculum", *ours, *(PAPERS + heading for heading in ours)]
    return Table(f"table-{block.part}", TITLES[block.part], header, rows, notes, labels=1)


def loss_drop_table(results: Results, block: Block) -> Table:
    stages = [results.from_logs(block, partial(stage_drop, stage=stage)) for stage in range(3)]
    rows: list[list[Cell]] = [
        [arm, *(_cell(samples, arm) for samples in stages), *published.LOSS_DROPS[arm,]] for arm in block.arms
    ]
    ours = [f"Stage {stage}" for stage in (1, 2, 3)]
    notes = [
        "100 × VideoMAE's mean loss over the first fifth of a stage less that over its last fifth. As in the paper, "
        f"the stages are half as long as in the other tables. {wording.SEEDS}",
        *wording.caveats(results.plan.study, [block], paper=True),
    ]
    return Table("table-S4", TITLES["S4"], ["Curriculum", *ours, *(PAPERS + name for name in ours)], rows, notes)


def people_table(results: Results, survey: dict[str, Any] | None) -> Table:
    rows: list[list[Cell]] = []
    for group, (weeks, hours) in [*published.PEOPLE.items(), (None, ("", ()))]:
        people = [person for person in (survey["people"] if survey else []) if person["group"] == group]
        for person in people:
            age = "" if person["weeks"] is None else str(person["weeks"])
            rows.append(
                [group or "in no group", person["person"], age, Value(person["hours"], digits=3), None, None, None]
            )
        if group:
            total = (
                Value(sum(person["hours"] for person in people), digits=3) if survey else Value(None, note="missing")
            )
            rows.append(
                [group, f"all {len(people)}" if survey else "", "", total, str(len(hours)), weeks, Value(sum(hours))]
            )
    header = ["Group", "Person", "Age (weeks)", "Hours", *(PAPERS + name for name in ("people", "weeks", "hours"))]
    notes = [
        *wording.stand_in(results.plan.study, "homeview"),
        "The paper's columns sum up Homeview's people by group.",
    ]
    return Table("table-S3", TITLES["S3"], header, rows, notes, labels=1)


def table_of(results: Results, name: str, blocks: Sequence[Block]) -> Table:
    if name in ("S1", "S2"):
        return retrieval_table(results, blocks[0])
    if name == "S4":
        return loss_drop_table(results, blocks[0])
    return scores_table(results, name, blocks)


def run_tables(results: Results) -> list[Table]:
    """Every run with something wrong, and every single score, for analyses of your own."""
    faults: list[list[Cell]] = []
    scores: list[list[Cell]] = []
    for run in results.runs.values():
        damaged = sorted(name for name, score in run.scores.items() if score is None)
        state = run.fault or ("evaluation failed" if run.reason else "collapsed" if run.collapsed else "")
        if state or damaged:
            faults.append(
                [run.name, state or "damaged", run.reason or ", ".join(f"eval/{name}.json" for name in damaged)]
            )
    for block in results.plan.blocks:
        for task in grid.distinct(results.plan.study, block.tasks):
            for arm, sample in results.scores(block, task).items():
                labels = [block.part, block.learner, block.curriculum, block.variant, arm]
                title = grid.task_title(results.plan.study, task)
                scores += [
                    [*labels, name, title, Value(value), sample.note]
                    for name, value in zip(sample.names, sample.values, strict=True)
                ]
    title = f"Runs that are missing, unfinished, failed or collapsed: {len(faults)} of {len(results.runs)}"
    listed = Table("faults", title, ["Run", "State", "Reason"], faults)
    header = ["Part", "Learner", "Curriculum", "Variant", "Mode", "Run", "Metric", "Score", "Note on its condition"]
    return [replace(listed, folded=len(faults) > 12), Table("scores", "Each seed's score", header, scores)]
