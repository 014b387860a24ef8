"""Torchvision's classifiers as encoders, so that outside weights can be scored. Only its ResNets can be pretrained."""

from collections import OrderedDict

import torch
from torch import nn

from visual_curricula.machine.messages import UserError
from visual_curricula.nets.encoders import RESNETS
from visual_curricula.runfolder.settings import Config

# Their published weights take pixels from -1 to 1, and come with side classifiers that only training uses.
INCEPTIONS = ("googlenet", "inception_v3")


def is_for_scoring_only(cfg: Config) -> bool:
    return not (cfg.is_transformer or cfg.arch in ("small", *RESNETS))


def published_encoder(cfg: Config) -> tuple[nn.Module, int]:
    """The classifier without its last layer, whose name it keeps as `head_name`, and the width of what is left."""
    from torchvision import models

    names = models.list_models(models)
    if cfg.arch not in names:
        raise UserError(f"--arch {cfg.arch} is not an image encoder: choose from small, {', '.join(names)}")
    options: dict[str, int] = {}
    if cfg.arch in INCEPTIONS:
        options = {"aux_logits": False, "init_weights": True}
    elif cfg.arch.startswith("vit_"):
        options = {"image_size": cfg.image_size}
    torch.manual_seed(cfg.seed)
    try:
        network = models.get_model(cfg.arch, **options)
        if isinstance(network, models.MNASNet):  # it loads only those state dicts that carry its version number
            pooling = {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
            network = nn.Sequential(OrderedDict(layers=network.layers, **pooling, classifier=network.classifier))
        layers = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        network.head_name = layers[-1]
        network.set_submodule(layers[-1], nn.Identity())
        with torch.no_grad():
            return network, network.eval()(torch.zeros(1, 3, cfg.image_size, cfg.image_size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"{cfg.arch} cannot take images of {cfg.image_size} px ({error}): change --image-size"
        ) from None
