"""Score frozen encoders with a linear probe and by nearest-neighbour retrieval.

    python linear_eval.py RUN [RUN ...] [--data DIR] [--untrained]

Each result goes to eval/NAME.json in its run folder, with the trained head beside it. The same command
resumes, and skips what is scored already. evaluation.py does the work.
"""

import argparse
from dataclasses import replace

from presets import PROTOCOLS
from visual_curricula import flags
from visual_curricula.evaluation import subjects
from visual_curricula.flags import ranged
from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError, exit_with, report
from visual_curricula.runfolder.settings import Config, Protocol


# fmt: off
def make_parser() -> argparse.ArgumentParser:
    parser = flags.parser(__doc__)
    subjects.add_flags(parser)
    group = parser.add_argument_group("labelled set")
    add = group.add_mutually_exclusive_group().add_argument
    add("--data", type=flags.path, help="ImageNet, class folders, Toybox, UCF101, Something-Something v2 or CIFAR-10")
    add("--house", choices=("objects", "cues", "clips"), help="default: clips for the video learners, else objects")
    add = group.add_argument
    add("--pattern", help="take only files like '*.color.png', or paths like 'rgb/*'")
    add("--clips", action="store_true", help="take Toybox as clips; the video learners always do")
    add("--labels", choices=("category", "transformation"), default="category", help="of Toybox's or the house's clips")
    add("--split", choices=("objects", "random"), help="what those clips hold out; default: objects for categories")
    add("--test-blur", type=ranged(int, 0, 1001), default=0, metavar="R", help="blur test images as the curriculum")
    add("--name", type=flags.file_name, help="of the result; default: the set's, with any departure from the preset")

    add = parser.add_argument_group("probe").add_argument
    add("--protocol", choices=PROTOCOLS, help="default: the run's preset picks one for images; hinge for clips")
    add("--cache-views", type=ranged(int, 1, 1000), metavar="N",
        help="encode N augmented views of each image once, in place of a fresh one every epoch")
    add("--refit-norms", action=argparse.BooleanOptionalAction,
        help="measure batch norm's statistics on the probe's training set, in place of those that pretraining's last "
             "steps left; default: for the quick probe")
    add("--epochs", type=ranged(int, 1, 10**4))
    add("-b", "--batch-size", type=ranged(int, 1, 65_536))
    add("--lr", type=ranged(float, 0, 1e38))
    flags.add_machine_flags(parser)
    return parser
# fmt: on


def choose_protocol(args: argparse.Namespace, cfg: Config, clips: bool) -> tuple[Protocol, str]:
    """The protocol, and the ending of a result's name that tells it from the preset's own."""
    usual = "hinge" if clips else cfg.probe
    protocol = PROTOCOLS[args.protocol or usual]
    changes = {name: getattr(args, name) for name in ("epochs", "batch_size", "lr", "cache_views")}
    changes = {name: value for name, value in changes.items() if value is not None}
    if changes and not protocol.epochs:
        flag = next(iter(changes)).replace("_", "-")
        raise UserError(f"--{flag} means nothing to the {protocol.name} probe: add --protocol sgd or adam")
    if clips and protocol.epochs:
        raise UserError(f"clips are not augmented, so the {protocol.name} probe is not for them: use hinge or quick")
    if args.refit_norms is not None and cfg.is_transformer:
        raise UserError(f"--refit-norms is for batch norm, and {cfg.learner}'s transformer has none")
    departures = [f"{name.replace('_', '')}{value:g}" for name, value in changes.items()]
    refit = protocol.refit_norms if args.refit_norms is None else args.refit_norms
    if args.refit_norms or refit != protocol.refit_norms:
        departures.append("refit" if refit else "norefit")
    ending = subjects.name_ending(args, protocol.name, protocol.name == usual, departures)
    ending += f"-blur{args.test_blur}" if args.test_blur else ""
    return replace(protocol, test_blur=args.test_blur, refit_norms=refit, **changes), ending


def main(argv: list[str]) -> None:
    args = flags.parse(make_parser(), argv)
    if args.pattern and not args.data:
        raise UserError("--pattern picks among the files of --data")
    if args.test_blur and args.test_blur % 2 == 0:
        raise UserError("--test-blur is a kernel size at 224 px, so it must be odd")
    everyone = subjects.from_flags(args, own_data=bool(args.data), with_kept=True)

    # The slow imports come only now that the flags are known to be good.
    from visual_curricula.evaluation import scoring
    from visual_curricula.readers import labelled

    for group in subjects.alike(everyone):
        cfg = group[0].cfg
        clips = bool(args.clips or cfg.is_video or args.labels != "category" or args.split)
        if args.data:
            task = labelled.open_labelled_set(args.data, clips, args.labels, args.split, pattern=args.pattern)
        else:
            name = args.house or ("clips" if clips else "objects")
            from house import as_data

            task = as_data.labelled_set(name, cfg.preset, cfg.image_size, args.labels, args.split)
        if not task.clip and (args.clips or args.labels != "category" or args.split):
            raise UserError(f"--clips, --labels and --split are for clips, but {task.name} holds images")
        protocol, ending = choose_protocol(args, cfg, task.clip is not None)
        name = args.name or task.name + ending
        scoring.score(group, task, protocol, name, args)
        for subject in group:
            path = subject.result(name)
            report({"run": str(subject.folder), "name": path.stem, **read_json(path)})


if __name__ == "__main__":
    exit_with(main)
