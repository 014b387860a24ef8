"""Does a model go by shape or by texture? (Appendix F, after Geirhos et al. 2019)

    python shape_bias.py RUN [RUN ...] [--stimuli DIR]

With --stimuli it uses a run's ImageNet probe, from linear_eval.py, or the 1,000-way head of outside
weights. Without, it uses the house's cue-conflict set, and fits that set's probe if the run has none.
"""

import argparse
from typing import Any

import linear_eval
import presets
from visual_curricula import flags
from visual_curricula.evaluation import saved
from visual_curricula.evaluation.saved import SavedEncoder
from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError, exit_with, report, say


def make_parser() -> argparse.ArgumentParser:
    parser = flags.parser(__doc__)
    saved.add_flags(parser, presets.PRESETS)
    parser.add_argument("--stimuli", type=flags.path, help="images named <shape><i>-<texture><j>.png")
    parser.add_argument("--probe", type=flags.file_name, help="the name of the ImageNet result, if there are several")
    parser.add_argument("--name", type=flags.file_name, help="of the result; default: shape-bias")
    flags.add_machine_flags(parser)
    return parser


def main(argv: list[str]) -> None:
    for result in run(flags.parse(make_parser(), argv)):
        report(result)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    """The result of each encoder."""
    if args.probe and not args.stimuli:
        raise UserError("--probe names an ImageNet probe, which goes with --stimuli")
    encoders = saved.from_flags(args, presets.resolve, own_data=bool(args.stimuli))
    return [result for group in saved.groups(encoders) for result in score(group, args)]


def imagenet_head(encoder: SavedEncoder, probe: str | None, outside: bool) -> tuple[str, dict[str, Any]]:
    """(its name, its weights): the encoder's probe over ImageNet's classes, or outside weights' own head."""
    from visual_curricula.evaluation.cue_conflict import is_imagenet
    from visual_curricula.nets.encoders import initial_encoder
    from visual_curricula.runfolder import checkpoints

    if outside and encoder.weights and not probe:
        head = checkpoints.load_encoder(initial_encoder(encoder.cfg)[0], encoder.weights, encoder.key)
        if "weight" in head and len(head["weight"]) == 1000:
            return "the weights' own", head
    if probe and not encoder.result(probe).exists():
        raise UserError(f"there is no result {encoder.result(probe)}")
    heads, others = {}, []
    for path in [encoder.result(probe)] if probe else sorted(encoder.folder.glob("eval/*.json")):
        result = read_json(path)
        protocol = result.get("protocol", {})
        has_norms = "format" in result or not protocol.get("refit_norms")  # format 1 did not keep refitted ones
        usual = probe or "-refit" not in path.stem
        if (
            "top1" in result
            and not protocol["test_blur"]
            and has_norms
            and usual
            and result["encoder"] == encoder.identity
        ):
            head = checkpoints.load(path.with_suffix(".pt"))
            if is_imagenet(head["classes"]):
                heads[path.stem.removesuffix(encoder.suffix)] = head
            else:
                others.append(f"; {path.stem} is over {len(head['classes'])} other classes")
    if len(heads) > 1:
        raise UserError(f"{encoder.folder} has several ImageNet probes ({', '.join(heads)}): pick one with --probe")
    if not heads:
        raise UserError(
            f"--stimuli needs a probe over ImageNet's 1,000 classes, and {encoder.folder} has none{''.join(others)}. "
            "Run linear_eval.py with --data set to ImageNet first"
        )
    return heads.popitem()


def score(group: list[SavedEncoder], args: argparse.Namespace) -> list[dict[str, Any]]:
    import numpy as np

    from visual_curricula.evaluation import cue_conflict, overlap, results, scoring
    from visual_curricula.evaluation.frozen import Encoder, freeze, require_unchanged_network
    from visual_curricula.evaluation.inputs import Split
    from visual_curricula.evaluation.probes import as_head
    from visual_curricula.machine import hardware
    from visual_curricula.readers import labelled
    from visual_curricula.readers.contents import file_keys
    from visual_curricula.readers.folders import Listing
    from visual_curricula.readers.images import Framing, read_image, resize
    from visual_curricula.runfolder import runs

    cfg, single = group[0].cfg, {}
    ending = saved.name_ending(args, cfg.probe)
    usual = linear_eval.probe_of(presets.PROTOCOLS[cfg.probe])
    if args.stimuli:
        root, name, categories = args.stimuli, args.stimuli.resolve().name, list(cue_conflict.IMAGENET_CATEGORIES)
        conflicts = cue_conflict.stimuli(root, categories)
        probes, heads = zip(*(imagenet_head(each, args.probe, bool(args.pretrained)) for each in group), strict=True)
    else:
        from house import as_data

        task = as_data.labelled_set("cues", cfg.preset, cfg.image_size)
        root, name, categories = task.root, "cues", task.classes
        scoring.score(group, task, usual, name + ending, args)
        probes = (name + ending,) * len(group)
        heads = tuple(results.read_head(each, name + ending) for each in group)
        conflicts = {f"conflict/{k}": v for k, v in cue_conflict.stimuli(root / "conflict", categories).items()}
        single = {cue: dict(labelled.by_class(root, root / cue)) for cue in ("shape-only", "texture-only")}
    files = [*conflicts, *(file for examples in single.values() for file in examples)]
    keys = file_keys(Listing(root, files))
    described = {"name": name, "fingerprint": overlap.fingerprint(keys, files), "classes": len(categories)}
    copies = []
    for encoder in group:
        require_unchanged_network(encoder)
        copies.append(overlap.check_overlap(encoder, root, files, keys, keys[:0], args.allow_overlap))

    size = cfg.image_size
    split = Split(
        np.zeros(len(files)), lambda i: [resize(read_image(root / files[i]), size, size)], Framing(size, size)
    )
    encoders = [Encoder(each, head) for each, head in zip(group, heads, strict=True)]
    features = freeze(encoders, hardware.pick_device(args.device), args).features(split)
    all_logits = [as_head(head, hardware.CPU)(x).detach().numpy() for head, x in zip(heads, features, strict=True)]
    lines = []
    for encoder, probe, logits, copied in zip(group, probes, all_logits, copies, strict=True):
        answers = cue_conflict.imagenet_answers(logits) if args.stimuli else [categories[i] for i in logits.argmax(1)]
        result = cue_conflict.measure(list(conflicts.values()), answers[: len(conflicts)], categories)
        if single:
            answer_to = dict(zip(files, answers, strict=True))
            correct = {
                cue: np.array([answer_to[f] == label for f, label in each.items()]) for cue, each in single.items()
            }
            result = cue_conflict.with_single_cues(result, correct, chance=100 / len(categories))
        protocol = read_json(encoder.result(probe))["protocol"] if encoder.result(probe).exists() else {"name": probe}
        stamp = {"format": runs.FORMAT, "encoder": encoder.identity, "task": described, "protocol": protocol}
        result_name = args.name or "shape-bias" + ending
        path = encoder.result(result_name)
        result |= {"epoch": encoder.epoch, "probe": probe, **stamp, "overlap": copied, "code": usual.code(encoder.cfg)}
        # It is quick, so it is always measured. A stored result that differs from it is set aside.
        stored = not args.afresh and results.is_stored(encoder, result_name, stamp, usual)
        if not stored or read_json(path) | {"code": None} != result | {"code": None}:
            results.write(path, result)
        if result["shape_bias"] is None:
            say(f"{encoder.folder} gets no shape bias: {result['reason']}")
        lines.append(results.line(encoder, result_name))
    return lines


if __name__ == "__main__":
    exit_with(main)
