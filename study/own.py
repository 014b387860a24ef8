"""Experiments of one's own: the conditions that --learners, --curricula, --modes and --vary ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import curricula
import presets
import pretrain
from curricula import developmental
from study.experiments import DIET, ENCODER, FIVE_MODES, ORDINARY, OWN, UNTRAINED, Choice, Condition, Experiment, Study
from study.values import Values, arguments, settings_for
from visual_curricula.flags import spelled
from visual_curricula.machine.messages import UserError, say
from visual_curricula.preflight.unused_flags import refuse_unused_flags


def conditions(modes: Sequence[str], choice: Choice, ordinary: Values) -> dict[str, Condition]:
    """Each mode at each combination of the varied flags, between ordinary training and the untrained encoder.

    Those two take only the flags that mean something to them, so they are not repeated for the others.
    """
    found: dict[str, Condition] = {}
    vary = choice.vary
    roles = [
        (ORDINARY, ordinary, [name for name in vary if name not in DIET]),
        *((mode, {"mode": mode}, list(vary)) for mode in modes),
        (UNTRAINED, {}, [name for name in vary if name in ENCODER]),
    ]
    for (role, values, names), combination in product(roles, choice.combinations()):
        varied = {name: combination[name] for name in names}
        condition = Condition(role, values | {name: vary[name][text] for name, text in varied.items()}, varied)
        found[condition.label] = condition
    return found


def experiment(study: Study, choice: Choice, learner: str, curriculum: str) -> Experiment:
    has_ages = "age" in curricula.parts(curriculum)
    data = "data" if "data" in study.data else "homeview" if has_ages else "house"
    ordinary: Values = {"curriculum": "none"}
    if data == "homeview" and data not in study.data:  # with no curriculum, the house would give its walk
        ordinary = {"curriculum": "age", "age_order": "random", "window": None}
    cfg = replace(study.settings(learner, data), curriculum=curriculum)
    modes = [] if curriculum == "none" else list(choice.modes or FIVE_MODES)
    if "mixed" in modes and "mixed" not in curricula.modes_of(cfg):
        say(f"note: mixed is for pixel factors, so {curriculum} gets shuffled in its place")
        modes[modes.index("mixed")] = "shuffled"
    values = {"save_every": -(-cfg.epochs // study.curve_points)} if study.curve_points > 1 else {}
    if cfg.is_video or choice.vary.keys() & {"epochs", "preset"}:  # it gets no learning curves
        values = {}
    return Experiment(OWN, learner, curriculum, data, conditions(modes, choice, ordinary), [], values=values)


def why_unused(values: Values, name: str) -> str | None:
    """pretrain.py's objection to that flag, if it has one. The study's other flags need not suit every run."""
    typed = {each: values[each] for each in (name, "poses", "complexity_by") if each in values}
    try:
        cfg = settings_for(values)
    except UserError:
        return None  # the plan will say which condition cannot be run
    try:
        # Whether the data holds videos is not known yet, so assume whichever makes the flag count.
        refuse_unused_flags(
            arguments(pretrain.make_parser(), typed), cfg, developmental, videos=name == "fps", unread=set()
        )
    except UserError as error:
        return str(error) if spelled(name) in str(error) else None
    return None


def refuse_unused(study: Study, asked: Experiment, names: Sequence[str]) -> None:
    """A varied flag that every run ignores would make conditions the same, with no sign of it."""
    for name in names:
        labels = [label for label in asked.trained if name in asked.conditions[label].varied]
        if not labels:
            raise UserError(f"--vary {spelled(name)[2:]} needs --curricula to act on")
        reasons = [why_unused(asked.values_of(study, label), name) for label in labels]
        if all(reasons):
            raise UserError(f"--vary {spelled(name)[2:]} changes nothing under {asked.curriculum}: {reasons[0]}")


def experiments(study: Study, choice: Choice, pairs: Sequence[tuple[str, str]]) -> Iterator[Experiment]:
    for learner, curriculum in pairs:
        asked = experiment(study, choice, learner, curriculum)
        refuse_unused(study, asked, list(choice.vary))
        yield asked


def merged(earlier: Sequence[Experiment], asked: Sequence[Experiment]) -> list[Experiment]:
    """A later call adds its conditions. An earlier experiment is dropped if the code no longer knows its names."""
    found = {
        each.id: each
        for each in earlier
        if each.learner in presets.PAPER and set(each.curriculum.split("+")) <= curricula.CURRICULA.keys()
    }
    for each in asked:
        first = found.get(each.id, each)
        together = sorted((first.conditions | each.conditions).items(), key=lambda item: item[1].role == UNTRAINED)
        found[each.id] = replace(first, conditions=dict(together))
    return list(found.values())
