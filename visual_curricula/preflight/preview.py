"""Before the first step: check the learner, say what the run is, and write its config, schedule and preview."""

import argparse
import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from weakref import WeakSet

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from visual_curricula.machine import hardware
import learners
from visual_curricula.machine import processes
from visual_curricula.runfolder import runs
from data import Loader, Sampler, random_batch
from visual_curricula.machine.disk import replacing, write_text
from visual_curricula.readers.frames import Frames, Origin
from visual_curricula.runfolder.identity import Trace, commit, source_digest
from visual_curricula.machine.messages import UserError, say, size_text
from presets import Config


def kept_for_backward(cfg: Config, precision: str) -> int:
    """The bytes that a step on a CPU holds for its backward pass, from passes of two and of four samples."""
    cfg = replace(cfg, bn_groups=cfg.bn_groups and 1, steps_per_epoch=1)
    learner, cpu = learners.build(cfg), torch.device("cpu")

    def kept(samples: int) -> int:
        sizes: list[int] = []
        seen: WeakSet[torch.UntypedStorage] = WeakSet()

        def count(tensor: torch.Tensor) -> None:  # and drop it, so that measuring takes little memory
            if (storage := tensor.untyped_storage()) not in seen:
                seen.add(storage)
                sizes.append(storage.nbytes())

        with (
            torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing),
            hardware.autocast(cpu, precision),
        ):
            learner(random_batch(replace(cfg, batch_size=samples), cpu))
        return sum(sizes)

    two, four = kept(2), kept(4)
    return two + (four - two) * (cfg.batch_size - 2) // 2


def require_memory(cfg: Config, args: argparse.Namespace) -> None:
    """A GPU says when it is full. On a CPU the system would kill the run without a word."""
    device = hardware.pick_device(args.device)
    if device.type != "cpu" or args.compile or processes.under_torchrun():  # there, the measurement would not hold
        return
    needed = kept_for_backward(cfg, args.precision or hardware.pick_precision(device))
    if needed > hardware.memory():
        raise UserError(
            f"on a CPU, {cfg.arch} at {cfg.image_size} px needs about {size_text(needed)} of memory for a batch of "
            f"{cfg.batch_size}, and this machine has {size_text(hardware.memory())}. "
            f"Use a GPU, {'--preset demo, ' * (cfg.preset == 'paper')}or a lower --batch-size"
        )


def prepare(
    run: Path,
    cfg: Config,
    origin: Origin,
    frames: Frames,
    args: argparse.Namespace,
    nproc: int,
    trace: Trace,
    resumed: bool,
) -> None:
    sampler = Sampler(cfg, frames)
    device = hardware.pick_device(args.device)
    precision = args.precision or hardware.pick_precision(device)
    source = origin.folder or "the built-in house"
    say(f"data: {source}, {len(frames):,} frames, {len(frames.recordings):,} recording(s)")
    say(
        f"preset {cfg.preset}: {cfg.learner} on {cfg.arch} at {cfg.image_size} px, curriculum {cfg.curriculum} "
        f"({cfg.mode}), {cfg.epochs} epochs of {cfg.steps_per_epoch:,} steps, batch {cfg.batch_size}"
    )
    say(f"device: {nproc} x {hardware.describe(device)}, {precision}. Run folder: {run}")
    if cfg.moco_k and cfg.moco_k > (smallest := min(map(len, sampler.pools))):
        say(f"note: the queue ({cfg.moco_k:,}) is longer than the data ({smallest:,}): frames meet their own old keys")
    if resumed:
        return
    data = {
        "path": str(origin.folder.resolve()) if origin.folder else None,
        "pattern": origin.pattern,
        "frames": len(frames),
        "recordings": len(frames.recordings),
        "fingerprint": frames.fingerprint,
    }
    machine = {"device": hardware.describe(device), "processes": nproc, "precision": precision}
    machine |= {"python": platform.python_version(), "opencv": cv2.__version__}
    machine |= {name: version(name) for name in ("torch", "torchvision", "numpy", "pillow")}
    scripts = Path(__file__).parent
    code = {"commit": commit(scripts), "source": source_digest(scripts), "trace": trace}
    runs.write_config(run, cfg, {"data": data, "code": code, "machine": machine, "dry_run": args.dry_run})
    if not args.dry_run:
        with replacing(run / "seen.npy") as file:
            np.save(file, np.unique(np.concatenate([store.keys for store in frames.stores])))
    write_text(run / "schedule.csv", schedule_table(sampler))
    with replacing(run / "preview.png", frames.private) as file:
        preview(sampler, frames).save(file, "PNG", compress_level=1)


def schedule_table(sampler: Sampler) -> str:
    cfg = sampler.cfg
    lines = ["epoch,steps,frames,blur,speed,lightings,subset"]
    for epoch, steps in enumerate(np.arange(cfg.steps).reshape(cfg.epochs, -1)):
        settings = [sampler.settings[i] for i in np.unique(sampler.setting_of[steps])]
        columns = (
            {len(sampler.pools[i]) for i in np.unique(sampler.pool_of[steps])},
            {setting.blur for setting in settings},
            {f"{setting.speed:g}" for setting in settings},
            {len(setting.lightings) for setting in settings},
            {setting.subset for setting in settings},
        )
        cells = [str(*values) if len(values) == 1 else "mixed" for values in columns]
        lines.append(",".join([str(epoch), str(len(steps)), *cells]))
    return "\n".join(lines) + "\n"


def preview(sampler: Sampler, frames: Frames, points: int = 8, tile: int = 112) -> Image.Image:
    """A row for each of several steps: the first views of the very batch that the model gets at that step."""
    cfg = sampler.cfg
    steps = np.unique(np.linspace(0, cfg.steps - 1, points).astype(int)).tolist()
    loader = Loader(sampler, frames, torch.device("cpu"), rows=slice(0, min(4, cfg.batch_size)))
    sheet = Image.new("RGB", (150 + 8 * (tile + 2) + 4 * 8, len(steps) * (tile + 6)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, batch in enumerate(loader.batches(steps)):
        setting, top = batch.drawn.setting, row * (tile + 6) + 3
        label = (
            f"epoch {batch.step * cfg.epochs // cfg.steps}\nstep {batch.step}\nblur R = {setting.blur}\n"
            f"speed {setting.speed:g}\nlightings {len(setting.lightings)}\nsubset {setting.subset}"
        )
        pen.multiline_text((8, top + 2), label, fill="black", font=font)
        views = batch.views.permute(1, 0, 3, 4, 2).numpy() * cfg.augment.std + cfg.augment.mean
        for sample, pictures in enumerate((255 * views).round().clip(0, 255).astype(np.uint8)):
            for side, picture in enumerate((pictures[0], pictures[-1])):  # a pair, or a clip's two ends
                enlarge = Image.Resampling.NEAREST if len(picture) < tile else Image.Resampling.LANCZOS
                left = 150 + (2 * sample + side) * (tile + 2) + 8 * sample
                sheet.paste(Image.fromarray(picture).resize((tile, tile), enlarge), (left, top))
    return sheet
