"""From the grid to named runs, and the plan's file, study.json, from which the report finds them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pretrain
from curricula import CURRICULA, epoch_settings, kept_epochs, schedule_digest
from presets import PAPER
from study import grid
from study.grid import UNTRAINED, Block, Study
from visual_curricula.machine.disk import read_json, write_json
from visual_curricula.machine.messages import UserError
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Stale
from visual_curricula.runfolder.settings import Config, plain

FORMAT = 2
FILE = "study.json"
# These reach a model only through the setting of each step, so runs that differ in them can be compared.
ORDERING = ("curriculum", "mode", "speeds", "speed", "lightings", "lighting", "age_order", "save_every")
SURVEYS = {
    "data": grid.TRAINING_DATA,
    "S3": ("homeview",),
    "figS1": ("pca",),
    "figS2": ("pca",),
}


@dataclass(frozen=True)
class Planned:
    """One run: how to train it, what that should give, and what to score."""

    flags: list[str]
    settings: dict[str, Any]
    schedule: str
    kept: list[int]
    tasks: list[str]
    untrained: list[str]  # the tasks on which it also scores its untrained encoder, for every block


@dataclass(frozen=True)
class Plan:
    """All that has been asked of one --out, over all calls."""

    study: Study
    blocks: list[Block]
    seeds: dict[str, int]  # by block
    cells: dict[str, dict[str, list[str]]]  # block -> arm -> a run's name for each seed
    runs: dict[str, Planned]
    surveys: list[str]
    parts: list[str]


@dataclass(frozen=True)
class Choice:
    """What one call asks for. An empty list means all."""

    seeds: int
    parts: Sequence[str] = ()
    learners: Sequence[str] = ()
    curricula: Sequence[str] = ()


def save(out: Path, plan: Plan, name: str = FILE) -> None:
    write_json(out / name, {"format": FORMAT, **asdict(plan)})


def load(out: Path, name: str = FILE) -> Plan:
    path = out / name
    if not path.is_file():
        raise UserError(f"{out} holds no study: it has no study.json")
    saved = read_json(path)
    try:
        if (saved_format := saved.pop("format")) > FORMAT:
            raise UserError(f"{path} was written by a later version: upgrade")
        if saved_format == 1:  # its further seeds must be trained as its first ones were
            settings = [run["settings"] for run in saved["runs"].values()]
            kept = {each["learner"]: runs.defaults_kept(each, saved_format) for each in settings}
            saved["study"] |= {"kept_defaults": kept, "hold_out": False}
        saved["study"], saved["blocks"] = Study(**saved["study"]), [Block(**block) for block in saved["blocks"]]
        return Plan(**saved | {"runs": {name: Planned(**run) for name, run in saved["runs"].items()}})
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}): delete it and repeat the study's command") from None


def require_same_study(out: Path, before: Study, now: Study) -> None:
    """A dataset may join later, since its runs and scores have names of their own."""
    pairs: dict[str, tuple[Any, Any]] = {
        name: (getattr(before, name), getattr(now, name)) for name in ("preset", "flags", "curve_points")
    }
    pairs |= {name: (before.data.get(name), now.data.get(name)) for name in before.data}
    changes = [
        f"--{name.replace('_', '-')} was {was or 'not given'} and is {new or 'not given'}"
        for name, (was, new) in pairs.items()
        if was != new
    ]
    if changes:
        raise Stale(f"{out} holds another study ({'; '.join(changes)}): repeat its flags, or give another --out")


@lru_cache(1024)
def settings_for(flags: tuple[str, ...]) -> Config:
    args = pretrain.make_parser().parse_args(list(flags))
    return pretrain.planned_settings(args)


def arm_flags(study: Study, block: Block, arm: str) -> tuple[str, ...]:
    return (
        *study.flags_of(block.learner, block.data),
        "--curriculum",
        block.curriculum,
        *block.flags,
        *block.arms[arm],
    )


def require_same_schedules(out: Path, before: Plan, now: Plan) -> None:
    """An edited curriculum leaves a run's settings as they were, so its old and new seeds would be averaged."""
    for name, run in now.runs.items():
        if (
            name in before.runs
            and before.runs[name].schedule != run.schedule
            and runs.is_started(run_folder(out, name))
        ):
            raise Stale(
                f"the {run.settings['curriculum']} curriculum has changed since {run_folder(out, name)} was trained: "
                "undo that, or give another --out"
            )


def identity(cfg: Config, folder: str | None) -> tuple:
    """Equal for runs that would end with the same weights: no random draw depends on a curriculum's name."""
    recipe = replace(cfg, **dict.fromkeys(ORDERING))  # type: ignore[arg-type]
    return recipe, folder, cfg.mode == "shuffled", tuple(epoch_settings(cfg))


def run_name(study: Study, block: Block, arm: str, seed: int) -> str:
    source = {"house": "walk"}.get(block.data, block.data) if block.data in study.data else "house"
    words = [source, block.learner, block.curriculum, block.variant.replace(" ", ""), arm]
    name = "-".join(word for word in words if word not in ("", "none"))
    if (safe := re.sub(r"[^a-z0-9_.-]", "_", name)[:100]) != name:  # a lighting is named by the user's folder
        safe += "-" + hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:6]
    return f"{safe}-seed{seed}"


def make(study: Study, choice: Choice, before: Plan | None = None) -> tuple[Plan, list[str]]:
    """The plan with `choice` added, and the jobs of `choice` in the order in which to do them."""
    offer = settings_for(study.flags_of("ess", "house"))
    own = [[b.learner, b.curriculum] for b in (before.blocks if before else []) if b.part == grid.OWN]
    asked = grid.own_pairs(grid.blocks(study, offer.lightings, offer.speeds), choice.learners, choice.curricula)
    own = [pair for pair in own if pair not in asked and pair[0] in PAPER and pair[1] in CURRICULA] + asked
    whole = grid.blocks(study, offer.lightings, offer.speeds, own)
    earlier = before.seeds if before else {}
    chosen = [
        block
        for block in whole
        if grid.is_chosen(block, choice.parts, choice.learners, choice.curricula)
        and (block.part != grid.OWN or [block.learner, block.curriculum] in asked)
    ]
    wanted = {block.id: 1 if block.one_seed else choice.seeds for block in chosen}
    seeds = {b.id: count for b in whole if (count := max(wanted.get(b.id, 0), earlier.get(b.id, 0)))}
    cells, planned = _name_runs(study, whole, seeds)
    blocks = [block for block in whole if block.id in seeds]
    _assign_tasks(study, blocks, cells, planned, before.cells if before else {})

    parts = list(choice.parts) or [
        p for p in grid.PARTS if p not in SURVEYS or not (choice.learners or choice.curricula)
    ]
    surveys = {name: part for part in reversed(parts) for name in SURVEYS.get(part, ())}
    if "saycam" not in study.data:  # its stand-in is the walk, which is surveyed already
        surveys.pop("saycam", None)
    if not chosen and not surveys:
        raise UserError("no table has those --learners and --curricula: name both to add the pair, or drop --tables")

    def place(part: str) -> int:
        return (*grid.PARTS, grid.OWN).index("2" if part == "3" else part)

    jobs = [
        (place(block.part), seed, names[seed])
        for block in chosen
        for names in cells[block.id].values()
        for seed in range(wanted[block.id])
    ] + [(place(part), 0, survey_job(name)) for name, part in surveys.items()]
    order = list(dict.fromkeys(name for *_, name in sorted(jobs, key=lambda job: job[:2])))
    all_surveys = sorted({*surveys, *(before.surveys if before else [])})
    all_parts = sorted({*parts, *(before.parts if before else [])})
    return Plan(study, blocks, seeds, cells, planned, all_surveys, all_parts), order


def survey_job(name: str) -> str:
    return f"data-{name}"


Cells = dict[str, dict[str, list[str]]]


def _name_runs(study: Study, whole: list[Block], seeds: dict[str, int]) -> tuple[Cells, dict[str, Planned]]:
    """A run takes its name and flags from the first arm of the whole grid that needs it, whatever is chosen."""
    first: dict[tuple, tuple[str, Planned]] = {}
    cells: Cells = {}
    planned, all_arms = {}, [(block, arm) for block in whole for arm in block.arms]
    for seed in range(max(seeds.values(), default=0)):
        for block, arm in all_arms:
            needed, flags = seed < seeds.get(block.id, 0), arm_flags(study, block, arm)
            try:
                cfg = replace(settings_for(flags), seed=seed)
                key = identity(cfg, study.data.get(block.data))
            except UserError as error:
                if not needed:
                    continue
                raise UserError(
                    f"{block.learner} under {block.curriculum}, {arm}: {error}. "
                    "To go without it, choose other --tables, --learners or --curricula"
                ) from None
            if key not in first:
                run = Planned(
                    [*flags, "--seed", str(seed)],
                    plain(cfg),
                    schedule_digest(cfg),
                    sorted(kept_epochs(cfg)),
                    [],
                    [],
                )
                first[key] = run_name(study, block, arm, seed), run
            if needed:
                name, planned[name] = first[key]
                cells.setdefault(block.id, {}).setdefault(arm, []).append(name)
    return cells, planned


def _assign_tasks(study: Study, blocks: list[Block], cells: Cells, planned: dict[str, Planned], before: Cells) -> None:
    """Each run gets the tasks of all its blocks. One run a learner and seed scores the untrained encoder."""

    def add(tasks: list[str], block: Block) -> None:
        tasks[:] = grid.distinct(study, [*tasks, *block.tasks])

    hosts: dict[tuple[str, str, int], str] = {}
    for block in sorted(blocks, key=lambda block: block.id not in before):  # an earlier call's host stays
        for name in (name for names in cells[block.id].values() for name in names):
            add(planned[name].tasks, block)
        if block.untrained:
            own = enumerate(cells[block.id]["dev"])
            cells[block.id][UNTRAINED] = [hosts.setdefault((block.learner, block.data, s), name) for s, name in own]
            for name in cells[block.id][UNTRAINED]:
                add(planned[name].untrained, block)


def run_folder(out: Path, name: str) -> Path:
    return out / "runs" / name


def failure_file(out: Path, name: str) -> Path:
    return out / "logs" / f"{name}.failed"


def log_file(out: Path, name: str) -> Path:
    return out / "logs" / f"{name}.log"


def score_name(study: Study, task: str, epoch: int | None = None) -> str:
    """Of the final encoder, of that kept after `epoch`, or with 0 of the untrained one."""
    suffix = "" if epoch is None else f"-epoch-{epoch:04d}" if epoch else "-untrained"
    return grid.result_name(study, task) + suffix


def unplanned(planned: Planned, trained: Config) -> list[str]:
    """The settings of a run that are not the plan's. The data and the machine decide a few."""
    saved = plain(trained)
    open_ended = ("steps_per_epoch", "rotate", "cache_encoding")
    return [
        name
        for name, value in planned.settings.items()
        if saved.get(name, value) != value and name != "bn_groups" and not (name in open_ended and value is None)
    ]
