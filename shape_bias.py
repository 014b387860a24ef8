"""Does a model go by shape or by texture? (Appendix F, after Geirhos et al. 2019)

    python shape_bias.py RUN [RUN ...] [--stimuli DIR]

With --stimuli it uses a run's ImageNet probe, from linear_eval.py, or the 1,000-way head of outside
weights. Without, it uses the house's cue-conflict set, and fits that set's probe if the run has none.
"""

import argparse
from pathlib import Path
from typing import Any

from presets import PROTOCOLS
from visual_curricula import flags
from visual_curricula.evaluation import subjects
from visual_curricula.evaluation.subjects import Subject
from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError, exit_with, report, say
from visual_curricula.runfolder import runs


def make_parser() -> argparse.ArgumentParser:
    parser = flags.parser(__doc__)
    subjects.add_flags(parser)
    parser.add_argument("--stimuli", type=flags.path, help="images named <shape><i>-<texture><j>.png")
    parser.add_argument("--probe", type=flags.file_name, help="the name of the ImageNet result, if there are several")
    parser.add_argument("--name", type=flags.file_name, help="of the result; default: shape-bias")
    flags.add_machine_flags(parser)
    return parser


def imagenet_head(subject: Subject, probe: str | None, outside: bool) -> tuple[str, dict[str, Any]]:
    """(its name, its weights): the subject's probe over ImageNet's classes, or outside weights' own head."""
    from visual_curricula.evaluation.cue_conflict import is_imagenet
    from visual_curricula.nets.encoders import initial_encoder
    from visual_curricula.runfolder import checkpoints

    if outside and subject.weights and not probe:
        head = checkpoints.load_encoder(initial_encoder(subject.cfg)[0], subject.weights, subject.key)
        if "weight" in head and len(head["weight"]) == 1000:
            return "the weights' own", head
    if probe and not subject.result(probe).exists():
        raise UserError(f"there is no result {subject.result(probe)}")
    heads, others = {}, []
    for path in [subject.result(probe)] if probe else sorted(subject.folder.glob("eval/*.json")):
        result = read_json(path)
        protocol = result.get("protocol", {})
        has_norms = "format" in result or not protocol.get("refit_norms")  # format 1 did not keep refitted ones
        usual = probe or "-refit" not in path.stem
        if (
            "top1" in result
            and not protocol["test_blur"]
            and has_norms
            and usual
            and result["encoder"] == subject.identity
        ):
            head = checkpoints.load(path.with_suffix(".pt"))
            if is_imagenet(head["classes"]):
                heads[path.stem.removesuffix(subject.suffix)] = head
            else:
                others.append(f"; {path.stem} is over {len(head['classes'])} other classes")
    if len(heads) > 1:
        raise UserError(f"{subject.folder} has several ImageNet probes ({', '.join(heads)}): pick one with --probe")
    if not heads:
        raise UserError(
            f"--stimuli needs a probe over ImageNet's 1,000 classes, and {subject.folder} has none{''.join(others)}. "
            "Run linear_eval.py with --data set to ImageNet first"
        )
    return heads.popitem()


def logits_of(group: list[Subject], heads: list[dict], root: Path, files: list[str], args: argparse.Namespace) -> list:
    """(files, classes) for each subject. An image is never cropped, and resized only to a model of another size."""
    import numpy as np
    import torch

    from visual_curricula.evaluation import scoring
    from visual_curricula.evaluation.features import Split, chunk_size
    from visual_curricula.machine import hardware
    from visual_curricula.readers.images import Framing, read_image, resize

    device, size = hardware.pick_device(args.device), group[0].cfg.image_size
    encoders = scoring.frozen(group, device, args, norms=[head.get("norms", {}) for head in heads])
    split = Split(
        np.zeros(len(files)), lambda i: [resize(read_image(root / files[i]), size, size)], Framing(size, size)
    )
    step = chunk_size(split, encoders)
    batches = ((np.arange(len(files))[start : start + step], [0]) for start in range(0, len(files), step))
    features = zip(*(by_encoder for (by_encoder,) in encoders.stream(split, batches)), strict=True)
    return [
        scoring.as_head(head, device)(torch.cat(parts)).detach().cpu().numpy()
        for head, parts in zip(heads, features, strict=True)
    ]


def score(group: list[Subject], args: argparse.Namespace) -> None:
    import numpy as np

    from visual_curricula.evaluation import cue_conflict, overlap, scoring
    from visual_curricula.readers import labelled
    from visual_curricula.readers.contents import file_keys
    from visual_curricula.readers.folders import Listing
    from visual_curricula.runfolder import checkpoints

    cfg, single = group[0].cfg, {}
    ending = subjects.name_ending(args, cfg.probe)
    if args.stimuli:
        root, name, categories = args.stimuli, args.stimuli.resolve().name, list(cue_conflict.IMAGENET_CATEGORIES)
        conflicts = cue_conflict.stimuli(root, categories)
        probes, heads = zip(*(imagenet_head(each, args.probe, bool(args.pretrained)) for each in group), strict=True)
    else:
        from house import as_data

        task = as_data.labelled_set("cues", cfg.preset, cfg.image_size)
        root, name, categories = task.root, "cues", task.classes
        scoring.score(group, task, PROTOCOLS[cfg.probe], name + ending, args)
        probes = (name + ending,) * len(group)
        heads = tuple(checkpoints.load(each.result(name + ending).with_suffix(".pt")) for each in group)
        conflicts = {f"conflict/{k}": v for k, v in cue_conflict.stimuli(root / "conflict", categories).items()}
        single = {cue: dict(labelled.by_class(root, root / cue)) for cue in ("shape-only", "texture-only")}
    files = [*conflicts, *(file for examples in single.values() for file in examples)]
    keys = file_keys(Listing(root, files))
    described = {"name": name, "fingerprint": overlap.fingerprint(keys, files), "classes": len(categories)}
    code = scoring.Code(PROTOCOLS[cfg.probe])
    copies = []
    for subject in group:
        code.require_same_encoder(subject)
        copies.append(overlap.check_overlap(subject, root, files, keys, keys[:0], args.allow_overlap))

    all_logits = logits_of(group, list(heads), root, files, args)
    for subject, probe, logits, copied in zip(group, probes, all_logits, copies, strict=True):
        answers = cue_conflict.imagenet_answers(logits) if args.stimuli else [categories[i] for i in logits.argmax(1)]
        result = cue_conflict.measure(list(conflicts.values()), answers[: len(conflicts)], categories)
        if single:
            answer_to = dict(zip(files, answers, strict=True))
            correct = {
                cue: np.array([answer_to[f] == label for f, label in each.items()]) for cue, each in single.items()
            }
            result = cue_conflict.with_single_cues(result, correct, chance=100 / len(categories))
        protocol = read_json(subject.result(probe))["protocol"] if subject.result(probe).exists() else {"name": probe}
        stamp = {"format": runs.FORMAT, "encoder": subject.identity, "task": described, "protocol": protocol}
        path = subject.result(args.name or "shape-bias" + ending)
        result |= {"epoch": subject.epoch, "probe": probe, **stamp, "overlap": copied, "code": code.record(subject.cfg)}
        # It is quick, so it is always measured. A stored result that differs from it is set aside.
        stored = scoring.is_stored(path, stamp, code, subject, args.afresh)
        if not stored or read_json(path) | {"code": None} != result | {"code": None}:
            scoring.write_result(path, result)
        if result["shape_bias"] is None:
            say(f"{subject.folder} gets no shape bias: {result['reason']}")
        report({"run": str(subject.folder), "name": path.stem, **result})


def main(argv: list[str]) -> None:
    args = flags.parse(make_parser(), argv)
    if args.probe and not args.stimuli:
        raise UserError("--probe names an ImageNet probe, which goes with --stimuli")
    everyone = subjects.from_flags(args, own_data=bool(args.stimuli), with_kept=False)
    for group in subjects.alike(everyone):
        score(group, args)


if __name__ == "__main__":
    exit_with(main)
