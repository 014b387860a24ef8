"""The `demo` and `smoke` recipes of formats 1 and 2, where they differ from today's. A stored run goes on with them."""

from typing import Any

_IMAGE = dict(optimizer="sgd", lr=0.06, wd=5e-4, batch_size=96, steps_per_epoch=8)
_ADAMW = _IMAGE | dict(optimizer="adamw", lr=3e-3, wd=0.05)
_MOCO = _IMAGE | dict(bn_groups=3, moco_m=0.999, moco_t=0.2)
FORMAT_2: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("moco", "temp-moco", "ess"), _MOCO),
    "byol": _IMAGE | dict(batch_size=48, bn_groups=4, moco_m=0.99),
    "simclr": _ADAMW | dict(moco_t=0.2),
    "mae": _ADAMW | dict(lr=2e-3, wd=5e-4, batch_size=64, frame_size=40, warmup_epochs=5.0),
    "supervised": _ADAMW | dict(frame_size=40),
    "simclr-tt": dict(optimizer="sgd", lr=0.06, wd=0.0, steps_per_epoch=50),
    "jepa-tt": dict(optimizer="adamw", lr=1e-3, wd=0.05, steps_per_epoch=50),
    "videomae": dict(optimizer="adamw", lr=2e-3, wd=0.05, steps_per_epoch=100),
}


def defaults_kept(saved: dict[str, Any], run_format: int) -> dict[str, Any]:
    """Those of a stored run's settings that were the defaults of its day. Any others came from flags."""
    if run_format > 2 or saved["preset"] not in ("demo", "smoke"):
        return {}
    recipe = FORMAT_2.get(saved["learner"], _MOCO)  # a user's own learner had the image learners' recipe
    if run_format == 1:
        recipe = recipe | dict(moco_m=0.99)
    return {name: value for name, value in recipe.items() if saved.get(name) == value}
