"""Tensors on disk. Files hold tensors and plain values only, and loading one never runs code."""

import argparse
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from disk import replacing
from messages import UserError

# What other projects put before an encoder's keys. MoCo's query encoder comes first: its files hold two.
PREFIXES = (
    "module.encoder_q.",
    "encoder_q.",
    "encoder.",
    "module.encoder.",
    "module.backbone.",
    "backbone.",
    "module.",
    "",
)


def save(path: Path, state: Any) -> None:
    with replacing(path) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a full disk behind a complaint of its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def save_encoder(path: Path, encoder: nn.Module) -> None:
    save(path, {name: value.detach().cpu().contiguous() for name, value in encoder.state_dict().items()})


def load(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            if zipfile.is_zipfile(file) and (broken := zipfile.ZipFile(file).testzip()):  # torch checks no sums
                raise ValueError(f"the checksum of {broken} is wrong")
            file.seek(0)
            with torch.serialization.safe_globals([argparse.Namespace]):
                return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise UserError(
                f"{path} is damaged, or holds Python objects, which are not loaded because they could run code"
            ) from None
        except Exception as error:  # damage can surface as almost anything
            cause = str(error).split(".")[0] or type(error).__name__
            raise UserError(f"{path} is damaged ({cause}): restore it from a copy, or delete it to redo it") from None


def load_encoder(encoder: nn.Module, path: Path) -> dict[str, Tensor]:
    """Fill `encoder` from the file, with every key matched. Returns the file's `fc` head, if it has one."""
    state = load(path)
    for wrapper in ("state_dict", "model", "learner"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not isinstance(state, dict):
        raise UserError(f"{path} holds no state dict")
    state = {str(key).replace("_orig_mod.", ""): value for key, value in state.items() if isinstance(value, Tensor)}
    wanted = encoder.state_dict()
    prefix = max(PREFIXES, key=lambda prefix: sum(prefix + key in state for key in wanted))
    found = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    head = {key.removeprefix("fc."): found.pop(key) for key in list(found) if key.startswith("fc.")}
    found = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")} | found
    faults = {
        "lacks": [key for key in wanted if key not in found],
        "has no place for": [key for key in found if key not in wanted],
        "has another shape for": [key for key in wanted if key in found and found[key].shape != wanted[key].shape],
        "has NaN or infinity in": [key for key, value in found.items() if not value.isfinite().all()],
    }
    for fault, keys in faults.items():
        if keys:
            raise UserError(f"{path} does not fit the encoder: it {fault} {keys[0]} ({len(keys)} keys). Check --arch")
    encoder.load_state_dict(found)
    return head
