"""Does a model go by shape or by texture? (Appendix F, after Geirhos et al. 2019)

    python shape_bias.py RUN [RUN ...] [--stimuli DIR [--observers DIR]]

Without --stimuli it uses the house's cue-conflict set, and fits that set's probe if the run has none. With them, any
encoder gets `triplets`, which needs no probe. The other scores need a probe of linear_eval.py's over ImageNet's classes
or the stimuli's 16 categories, or else the 1,000-way head of outside weights.
"""

# Torch is imported inside the functions that use it, so that --help and a mistyped flag are answered at once.
from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import linear_eval
import presets
from visual_curricula import flags
from visual_curricula.evaluation import saved, shape, summary
from visual_curricula.evaluation.saved import SavedEncoder
from visual_curricula.machine.messages import UserError, exit_with
from visual_curricula.plain_table import command_line

if TYPE_CHECKING:
    from visual_curricula.evaluation.results import Result


def make_parser() -> argparse.ArgumentParser:
    parser = flags.parser(__doc__)
    saved.add_flags(parser, presets.PRESETS)
    add = parser.add_argument_group("stimuli").add_argument
    add("--stimuli", type=flags.path, help="cue conflicts named like cat3-elephant2.png, or outlines like cat3.png")
    add("--observers", type=flags.path, help="a folder with a .csv of each observer's answers to those stimuli")
    add("--probe", type=flags.file_name, help="the name of the result whose head answers, if there are several")
    add("--name", type=flags.file_name, help="of the result; default: shape-bias, or outlines-FOLDER")
    flags.add_machine_flags(parser)
    return parser


def main(argv: list[str]) -> None:
    args = flags.parse(make_parser(), argv)
    scored = evaluate(args, with_baselines=True)
    summary.report_results(scored)
    summary.say_shape_scores(scored, next_command(args, scored[-1][1]))


def run(args: argparse.Namespace) -> list[Result]:
    """For a caller that holds values: the result of each encoder."""
    return [line for _, line in evaluate(args, with_baselines=False)]


def evaluate(args: argparse.Namespace, with_baselines: bool) -> summary.Scored:
    if (args.probe or args.observers) and not args.stimuli:
        raise UserError("--probe and --observers go with --stimuli")
    groups = saved.groups(saved.from_flags(args, presets.resolve, own_data=bool(args.stimuli)))

    from visual_curricula.machine import hardware

    hardware.use_device(args.device)
    scored = []
    for group in groups:
        if args.stimuli:
            scored += on_stimuli(group, args)
        else:
            scored += on_the_house(group + saved.baselines(group) if with_baselines else group, args)
    return scored


def on_the_house(group: list[SavedEncoder], args: argparse.Namespace) -> summary.Scored:
    from house import as_data
    from visual_curricula.evaluation import results, showing
    from visual_curricula.evaluation.scoring import Scoring
    from visual_curricula.evaluation.stimuli import read_stimuli
    from visual_curricula.readers.labelled import by_class

    cfg = group[0].cfg
    labelled, ending = as_data.labelled_set("cues", cfg.preset, cfg.image_size), saved.name_ending(args, cfg.probe)
    probe, probe_name = linear_eval.probe_of(presets.PROTOCOLS[cfg.probe]), "cues" + ending
    group = Scoring(labelled, probe, probe_name, args).score(group)
    heads = [results.read_head(encoder, probe_name) for encoder in group]

    conflicts = {f"conflict/{file}": each for file, each in read_stimuli(labelled.root / "conflict").items()}
    single_cues = {cue: dict(by_class(labelled.root, labelled.root / cue)) for cue in ("shape-only", "texture-only")}
    files = [*conflicts, *(file for labels in single_cues.values() for file in labels)]
    display = showing.Showing(
        labelled.root, files, "cues", len(labelled.classes), args.name or "shape-bias" + ending, args
    )
    records = [display.check(encoder, probe_name, probe) for encoder in group]
    features = display.features(list(zip(group, heads, strict=True)))

    scored = []
    for encoder, head, record, x in zip(group, heads, records, features, strict=True):
        answer_to = dict(zip(files, showing.answers(head, x), strict=True))
        cues = [(each.shape, each.texture) for each in conflicts.values()]
        scores = shape.measure(cues, [answer_to[file] for file in conflicts], labelled.classes)
        correct = {cue: [answer_to[file] == label for file, label in each.items()] for cue, each in single_cues.items()}
        scores = shape.with_single_cues(scores, correct, chance=100 / len(labelled.classes))
        scored.append((encoder, display.store(encoder, scores | record)))
    return scored


def on_stimuli(group: list[SavedEncoder], args: argparse.Namespace) -> summary.Scored:
    from visual_curricula.evaluation import showing, stimuli

    root, cfg, categories = args.stimuli, group[0].cfg, list(shape.IMAGENET_CATEGORIES)
    by_file = stimuli.read_stimuli(root)
    stimuli.require_distinct(root, by_file)
    shown = list(by_file.values())
    are_outlines, triplets = shown[0].texture is None, shape.triplets_among(shown)
    heads = {encoder: found for encoder in group if (found := showing.find_head(encoder, args.probe))}
    for encoder in group:
        if encoder not in heads:
            require_no_need_of_a_probe(encoder.folder, args, are_outlines, bool(triplets))
    if heads:
        stimuli.require_categories(root, by_file, categories)
    observers = stimuli.read_observers(args.observers, shown, categories) if args.observers else []

    set_name, classes = root.resolve().name, len({*categories, *(each.shape for each in shown)})
    name = args.name or (f"outlines-{set_name}" if are_outlines else "shape-bias") + saved.name_ending(args, cfg.probe)
    display = showing.Showing(root, list(by_file), set_name, classes, name, args)
    probe = linear_eval.probe_of(presets.PROTOCOLS[cfg.probe])
    records = [display.check(each, heads[each]["name"] if each in heads else None, probe) for each in group]

    # Triplets use an encoder's own batch-norm statistics, so that they never depend on which probes it has.
    wanted: dict[Any, tuple] = {(each, "probed"): (each, head) for each, head in heads.items()}
    if triplets:
        wanted |= {(each, "own"): (each, {}) for each in group}
        wanted |= {(each, "untrained"): (each.untrained(), {}) for each in group}
    features = dict(zip(wanted, display.features(list(wanted.values()), "float32"), strict=True))

    scored = []
    for encoder, record in zip(group, records, strict=True):
        scores: Result = {"n_test": sum(each.shape != each.texture for each in shown)}
        if not are_outlines:
            for field, kind in (("triplets", "own"), ("triplets_untrained", "untrained")):
                scores[field] = shape.triplet_score(triplets, features[encoder, kind].numpy()) if triplets else None
            scores |= {"n_anchors": len(triplets), **shape.note_on(cfg.image_size, bool(triplets))}
        if encoder in heads:
            answers = showing.answers(heads[encoder], features[encoder, "probed"])
            correct = {each: answer == each.shape for each, answer in zip(shown, answers, strict=True)}
            if are_outlines:
                scores["top1"] = shape.percent_correct(correct)
            else:
                scores |= shape.measure([(each.shape, each.texture) for each in shown], answers, categories)
            if observers:
                scores |= shape.compare_with_observers(correct, observers)
        scored.append((encoder, display.store(encoder, scores | record)))
    return scored


def require_no_need_of_a_probe(folder: Path, args: argparse.Namespace, are_outlines: bool, has_triplets: bool) -> None:
    no_probe = f"{folder} has no probe over ImageNet's 1,000 classes or the stimuli's 16 categories"
    if are_outlines or args.observers:
        raise UserError(
            f"{'outlines' if are_outlines else '--observers'} need the model's answers, but {no_probe}. "
            "Run linear_eval.py with such --data first"
        )
    if not has_triplets:
        raise UserError(
            f"{args.stimuli} has too few images for a triplet, and {no_probe}. A triplet needs three such as "
            "cat1-dog2, cat1-oven3 and car4-dog2: add more stimuli"
        )


def next_command(args: argparse.Namespace, line: Result) -> str:
    encoders = args.runs or ["--pretrained", args.pretrained, "--arch", args.arch, "--out", args.out]
    if not args.stimuli:
        return command_line("shape_bias", *encoders, "--stimuli", "CUE_CONFLICTS", "--name", "shape-bias-real")
    if not line["probe"]:
        return command_line("linear_eval", *encoders, "--data", "IMAGENET") + "   # a probe for the other scores"
    if not args.observers:
        return command_line("shape_bias", *encoders, "--stimuli", args.stimuli, "--observers", "ANSWERS")
    return command_line("linear_eval", *encoders, "--robustness")


if __name__ == "__main__":
    exit_with(main)
