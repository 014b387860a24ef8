"""Pretrain one learner under one curriculum. The same command resumes an interrupted run.

    python pretrain.py --learner ess --curriculum blur --mode dev

A flag overrides the preset; presets.py has the values. training.py has the loop.
"""

import argparse
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path

from visual_curricula import flags
import presets
from visual_curricula.runfolder import runs
from curricula import AGE_ORDERS, CURRICULA, MODES, developmental
from visual_curricula.machine.disk import locked
from visual_curricula.flags import ranged
from visual_curricula.runfolder.identity import set_aside
from visual_curricula.machine.messages import UserError, exit_with, report, say, say_left_out
from presets import Config
from visual_curricula.readers.folders import require_folder

MAX_STEPS = 10**8


# fmt: off
def make_parser() -> argparse.ArgumentParser:
    parser = flags.parser(__doc__)
    add = parser.add_argument_group("experiment").add_argument
    add("--learner", choices=presets.PAPER, default="moco")
    add("--curriculum", choices=CURRICULA, default="none")
    add("--mode", choices=MODES, default="dev",
        help="dev's order, its reverse, its first or last setting throughout, or its steps in random order")
    add("--preset", choices=presets.PRESETS,
        help="paper: the published recipe (default with --data); demo: minutes (default without); smoke: seconds")
    add("--seed", type=ranged(int, 0, 2**31 - 1), default=0)
    add("--out", type=flags.path, help="the run folder; default: under runs/, named after the experiment")
    add("--afresh", action="store_true", help="set aside the run that --out holds, and start again")
    add("--dry-run", action="store_true", help="write config.json, schedule.csv and preview.png; train nothing")
    add("--speed", type=ranged(float, 0.5, 1000), help="hold one speed throughout (Figure 7a)")
    add("--lighting", help="hold one named lighting throughout (Figure 7b)")
    add("--speeds", type=ranged(float, 0.5, 1000), nargs="+",
        help="the movement curriculum's stages; default: 0.5 1 2 4, or 1 2 4 without in-between frames")
    add("--age-order", choices=AGE_ORDERS, help="whom the age curriculum goes through; default: infant, g0 g1 g2")
    add("--save-every", type=ranged(int, 0, 10**5), help="keep the encoder every so many epochs, for learning curves")

    add = parser.add_argument_group("data").add_argument
    add("--data", type=flags.path, help="a folder of frames or of videos; default: the built-in house")
    add("--pattern", help="take only files like '*.color.png', or paths like 'rgb/*'")
    add("--hold-out", action="store_true", default=None,
        help="leave out the files that linear_eval.py tests on, for one labelled folder that serves both")
    add("--film", action="store_true", help="vouch that each folder's frames follow in time, where they look unalike")
    add("--poses", type=flags.path, help="a TUM trajectory or a table of poses; default: poses.csv in --data")
    add("--pose-offset", type=ranged(float, -1e10, 1e10), default=0.0, help="seconds to add to a trajectory's clock")
    add("--pose-tolerance", type=ranged(float, 0, 10), default=0.02, help="most seconds from a frame to its pose")
    add("--fps", type=ranged(float, 0.001, 1000), help="frames a second taken from videos, and within a clip")
    add("--source-fps", type=ranged(float, 0.001, 10_000), help="the rate of a folder of frames; default: 30")
    add("--rotate", type=int, choices=(0, 90, 180, 270), help="clockwise; default: 180 for SAYCam's names, else 0")
    add("--image-size", type=ranged(int, 16, flags.MAX_IMAGE_SIZE), help="of the views")
    add("--frame-size", type=ranged(int, 16, flags.MAX_IMAGE_SIZE), help="of the frames that views are cut from")
    add("--cache-encoding", choices=("raw", "jpeg"), help="default: raw for a dataset up to 50 GB, else jpeg")
    add("--house-steps", type=ranged(int, 64, 10**6), help="the length of the built-in house's walk")

    add = parser.add_argument_group("training").add_argument
    add("-a", "--arch", help="small, a torchvision ResNet or ResNeXt, or vit-small, vit-base-6, vit-base")
    add("--epochs", type=ranged(int, 1, 10**5))
    add("--steps-per-epoch", type=ranged(int, 1, 10**7), help="default: the preset's, or one pass over the frames")
    add("-b", "--batch-size", type=ranged(int, 2, 65_536), help="the total over all processes")
    add("--optimizer", choices=presets.OPTIMIZERS, help="another than the preset's brings its own --lr and --wd")
    add("--lr", "--learning-rate", type=ranged(float, 0, 10**6))
    add("--momentum", type=ranged(float, 0, 0.9999), help="of SGD")
    add("--wd", "--weight-decay", type=ranged(float, 0, 10))
    add("--cos", action="store_true", default=None, help="cosine learning rate; it gives early stages more weight")
    add("--bn-groups", type=ranged(int, 1, 4096), help="batch norm works within this many parts of the batch")

    add = parser.add_argument_group("learners").add_argument
    add("--moco-dim", type=ranged(int, 2, 65_536), help="the embedding's size")
    add("--moco-k", type=ranged(int, 2, 2**24), help="the queue's length")
    add("--moco-m", type=ranged(float, 0, 1), help="the momentum of the key or target encoder")
    add("--moco-t", type=ranged(float, 0.001, 100), help="the temperature")
    add("--ess-distance", type=ranged(float, 0, 10**6), help="positives lie within so many metres (0.8)")
    add("--ess-angle", type=ranged(float, 0, 360), help="and within so many degrees (12)")

    add = parser.add_argument_group("the video study").add_argument
    add("--clip-frames", type=ranged(int, 1, 256), help="VideoMAE's; 1 is the temporal control")
    add("--mask-ratio", type=ranged(float, 0.01, 0.99), help="VideoMAE's")
    add("--lag", type=ranged(float, 0, 10**5), nargs=2, help="least and most seconds between a pair's frames")
    add("--match-edges", action="store_true", default=None, help="the spatial control: edge ratios near 0.05")
    add("--edge-target", type=ranged(float, 0, 1), help="for --match-edges, in place of 0.05; the house needs 0.09")
    add("--steps-per-stage", type=ranged(int, 1, 10**8), help="steps in each third of the run")
    add("--samples", type=ranged(int, 0, 10**9), help="evenly spaced samples a stage; 0 takes all")
    add("--folds", type=ranged(int, 1, 100), help="deal 30-minute blocks into so many folds, and train on one")

    add = flags.add_machine_flags(parser)
    add("--compile", action=argparse.BooleanOptionalAction, help="torch.compile; default: for long runs on a GPU")
    add("-p", "--print-freq", type=ranged(int, 1, 10**9), help="steps between progress lines; default: 10 seconds")
    return parser
# fmt: on


def parse(argv: list[str]) -> argparse.Namespace:
    return make_parser().parse_args(argv)


def configure(args: argparse.Namespace) -> Config:
    """The preset with the flags on top. A flag that would have no effect is an error."""
    given: dict = {field.name: getattr(args, field.name, None) for field in fields(Config)}
    cfg = presets.resolve(**given | {"preset": args.preset or ("paper" if args.data else "demo")})
    if args.steps_per_stage:
        if args.steps_per_epoch or 3 * args.steps_per_stage % cfg.epochs:
            raise UserError(
                f"three stages of --steps-per-stage must fill {cfg.epochs} epochs evenly, and replace --steps-per-epoch"
            )
        cfg = replace(cfg, steps_per_epoch=3 * args.steps_per_stage // cfg.epochs)
    faults = {
        "--poses, --pattern and --hold-out describe your own data: add --data": (
            not args.data and (args.poses or args.pattern or args.hold_out)
        ),
        "--house-steps is for the built-in house: leave it or --data out": args.data and args.house_steps,
        "--edge-target needs --match-edges": args.edge_target is not None and not cfg.match_edges,
        "--age-order needs --curriculum age": args.age_order and cfg.curriculum != "age",
        f"--mode {cfg.mode} needs a --curriculum to order": cfg.mode != "dev" and cfg.curriculum == "none",
        "--lag takes the least seconds first": cfg.lag and cfg.lag[0] > cfg.lag[1],
        f"the queue, --moco-k {cfg.moco_k}, must hold at least one batch of {cfg.batch_size}": (
            cfg.moco_k and cfg.moco_k < cfg.batch_size
        ),
    }
    for message in (message for message, at_fault in faults.items() if at_fault):
        raise UserError(message)
    if args.data:
        require_folder(args.data)
    return cfg


def fit_groups(cfg: Config, fixed: bool, processes: int) -> Config:
    """Batch-norm groups divide the batch, and processes divide the groups. Unless `fixed`, the count may rise."""
    batch = cfg.batch_size
    if batch % processes:
        raise UserError(f"{processes} processes cannot share a batch of {batch} evenly: change --batch-size or --nproc")
    if cfg.bn_groups is None:
        return cfg
    choices = [cfg.bn_groups] if fixed else range(cfg.bn_groups, batch)
    groups = next((g for g in choices if batch % g == 0 and g % processes == 0 and batch >= 2 * g), None)
    if groups is None:
        raise UserError(
            f"{cfg.bn_groups} batch-norm groups do not fit: they must cut the batch of {batch} into equal parts of 2 "
            f"or more, and the {processes} processes must divide them. Change --nproc, --batch-size or --bn-groups"
        )
    if groups != cfg.bn_groups:
        say(
            f"note: {groups} batch-norm groups in place of {cfg.bn_groups}, to fit {processes} processes and a batch "
            f"of {batch}. Give runs that you compare with this one --bn-groups {groups}"
        )
    return replace(cfg, bn_groups=groups)


def refuse_unused_flags(cfg: Config, args: argparse.Namespace, videos: bool) -> None:
    """A flag that is ignored would make two conditions the same, with no sign of it."""
    needs = {
        "--speeds needs a curriculum that changes the speed, such as movement": (
            args.speeds and developmental(cfg) == developmental(replace(cfg, speeds=(999,) * len(cfg.speeds)))
        ),
        f"--momentum is SGD's, and this run uses {cfg.optimizer}": args.momentum is not None and cfg.optimizer != "sgd",
        "--poses are used by ESS and at speed 0.5 only": args.poses
        and cfg.ess_distance is None
        and 0.5 not in {setting.speed for setting in developmental(cfg)},
        "--pose-offset and --pose-tolerance need a trajectory from --poses": (
            (args.pose_offset or args.pose_tolerance != 0.02) and not args.poses
        ),
        "--source-fps is for video learners on a folder of frames": (
            args.source_fps and (videos or not (cfg.is_video or cfg.folds > 1))
        ),
        "--house-steps is the length of the walk, and the age curriculum uses the house's people": (
            args.house_steps and cfg.curriculum == "age"
        ),
        f"--save-every keeps nothing in {cfg.epochs} epochs": args.save_every and args.save_every > cfg.epochs,
    }
    for reason, unused in needs.items():
        if unused:
            raise UserError(f"{reason}: leave the flag out")


def as_started(cfg: Config, run: Path, args: argparse.Namespace) -> Config:
    """What the machine, the data and the defaults chose for a run at its start stays chosen."""
    saved, stored = runs.settings_of(run), runs.read_config(run)
    kept = runs.defaults_kept(stored, stored["format"])
    cfg = replace(cfg, **{name: value for name, value in kept.items() if getattr(args, name) is None})
    groups, encoding = args.bn_groups or saved.bn_groups, args.cache_encoding or saved.cache_encoding
    cfg = replace(cfg, bn_groups=groups, cache_encoding=encoding)
    # Lightings or in-between frames that were added since do not disturb a run that has no use for them.
    earlier = replace(cfg, speeds=saved.speeds, lightings=saved.lightings)
    return earlier if cfg.curriculum == saved.curriculum and developmental(earlier) == developmental(cfg) else cfg


def default_out(args: argparse.Namespace, cfg: Config) -> Path:
    data = args.data.resolve().name if args.data else "house"
    return Path("runs") / f"{data}-{cfg.preset}-{cfg.learner}-{cfg.curriculum}-{cfg.mode}-{cfg.seed}"


def run_with(args: argparse.Namespace, typed: bool = False) -> None:
    """Start or resume the run. A study gives flags to many runs at once, so only `typed` ones must all be of use."""
    cfg = configure(args)
    run = args.out or default_out(args, cfg)
    runs.require_free_or_run(run)

    # The slow imports come only now that the flags are known to be good.
    from visual_curricula.preflight import traces
    from visual_curricula.preflight import checks
    from visual_curricula.readers import frames
    from visual_curricula.machine import hardware
    from visual_curricula.machine import processes
    from visual_curricula.preflight import preview
    import training

    rank, nproc = processes.place_in_launch(args.nproc or hardware.default_processes(args.device))
    with ExitStack() as locks:
        if rank == 0:
            locks.enter_context(locked(run / ".lock", f"another process is using {run}"))
        started = runs.is_started(run) and not args.afresh
        finished = started and runs.is_finished(run)
        format_1 = started and runs.read_config(run)["format"] == 1
        origin = frames.Origin(args.data, args.pattern, args.poses, args.pose_offset, args.pose_tolerance, format_1)
        cfg = frames.offered(cfg, origin)
        if started:
            cfg = as_started(cfg, run, args)
            runs.require_same_settings(run, cfg, undecided=("steps_per_epoch", "rotate"))
            runs.require_same_schedule(run, cfg)
            if args.dry_run:
                raise UserError(f"{run} holds a trained run, which a dry run would overwrite: give another --out")
        if not finished:
            cfg = fit_groups(cfg, started or args.bn_groups is not None, nproc)
        trace = traces.trace_learner(cfg)  # which also finds a wrong --arch before the data is decoded
        if not (args.dry_run or finished):
            preview.require_memory(cfg, args)

        listing = frames.list_files(cfg, origin, args.dry_run)
        say_left_out(listing.left_out)
        if typed and not started:
            refuse_unused_flags(cfg, args, listing.videos)
        if args.data and not started:
            checks.check_files(cfg, listing, args.film)
        cfg, data = frames.load(cfg, origin, args.dry_run, listing)
        if args.fps and data.rate != cfg.fps and cfg.sample != "clip":
            raise UserError("--fps samples videos and clips, but every frame of a folder is used: try --speed")
        if cfg.steps > MAX_STEPS:
            raise UserError(f"the run has {cfg.steps:,} steps, and the limit is {MAX_STEPS:,}")
        if started:
            runs.require_same_data(run, data.fingerprint)
            runs.require_same_settings(run, cfg)
        else:
            checks.check_manipulation(cfg, data, args.dry_run)
        if format_1:
            say(f"note: {run} is of format 1, which did not record its code, so an edit since would go unnoticed")
        else:
            trace |= traces.trace_views(cfg, data)
        if started:
            runs.require_same_code(run, trace)

        if finished:
            say(f"{run} is finished: nothing to do")
        else:
            if rank == 0 and args.afresh and runs.is_started(run):
                run = run.resolve()  # a link to the folder must lead to the new run
                set_aside(run)
                locks.enter_context(locked(run / ".lock", f"another process is using {run}"))
            if rank == 0:
                preview.prepare(run, cfg, origin, data, args, nproc, trace, started)
            if not args.dry_run:
                processes.launch(training.train, (cfg, data, run, args), nproc, args.device)
    if rank == 0:
        report({"run": str(run), "dry_run": True} if args.dry_run else runs.summary(run))


def main(argv: list[str]) -> None:
    args = parse(argv)
    flags.require_each_flag_once(make_parser(), argv)
    run_with(args, typed=True)


if __name__ == "__main__":
    exit_with(main)
