"""Linear probes and retrieval on frozen features. A head is an nn.Linear over the raw features."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from visual_curricula.machine import processes
from visual_curricula.machine.hardware import to_device
from visual_curricula.machine.messages import Progress, UserError, say
from visual_curricula.runfolder import checkpoints
from visual_curricula.runfolder.settings import Protocol
from visual_curricula.seeds import random_stream

RETRIEVAL_KS = (1, 5, 10, 20, 50)
CHUNK = 8192
Step = tuple[int, np.ndarray]  # an epoch, and a batch's rows


def chunks(features: np.ndarray, device: torch.device, size: int = CHUNK) -> Iterator[Tensor]:
    return (torch.from_numpy(features[start : start + size]).to(device) for start in range(0, len(features), size))


@torch.no_grad()
def accuracy(head: nn.Linear, features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    k = min(5, head.out_features)
    best = torch.cat([head(chunk).topk(k).indices for chunk in chunks(features, head.weight.device)])
    hits = best.cpu().numpy() == labels[:, None]
    return {"top1": 100 * float(hits[:, 0].mean()), "top5": 100 * float(hits.any(1).mean())}


def retrieval(
    train: np.ndarray, train_labels: np.ndarray, test: np.ndarray, test_labels: np.ndarray, device: torch.device
) -> dict[str, float]:
    """The share of test examples with their label among the k training examples nearest by cosine.

    The training set passes by once, a chunk at a time, and each query keeps only its best so far.
    """
    k = min(max(RETRIEVAL_KS), len(train))
    queries = [F.normalize(chunk) for chunk in chunks(test, device, CHUNK // 4)]
    best = [(query.new_empty(len(query), 0), query.new_empty(len(query), 0).long()) for query in queries]
    for keys, labels in zip(chunks(train, device), chunks(train_labels, device), strict=True):
        keys = F.normalize(keys)
        for i, (query, (old_scores, old_labels)) in enumerate(zip(queries, best, strict=True)):
            scores, rows = (query @ keys.T).topk(min(k, len(keys)))
            scores = torch.cat([old_scores, scores], 1)
            scores, kept = scores.topk(min(k, scores.shape[1]))
            best[i] = scores, torch.cat([old_labels, labels[rows]], 1).gather(1, kept)
    hits = torch.cat([labels for _, labels in best]).cpu().numpy() == test_labels[:, None]
    return {str(k): 100 * float(hits[:, :k].any(1).mean()) for k in RETRIEVAL_KS}


def hinge(scores: Tensor, labels: Tensor, rounding: float = 0.05) -> Tensor:
    """One class against the rest, summed. The corner is rounded off, which lets L-BFGS converge."""
    signs = 2 * F.one_hot(labels, scores.shape[1]) - 1
    shortfall = (1 + rounding / 2 - signs * scores).clamp(min=0)
    return F.smooth_l1_loss(shortfall, torch.zeros_like(shortfall), reduction="sum", beta=rounding)


def solve(
    protocol: Protocol, features: np.ndarray, labels: np.ndarray, classes: int, device: torch.device
) -> nn.Linear:
    """The `quick` (logistic) or `hinge` probe: a convex problem on standardised features, with no randomness."""
    n, width = features.shape
    mean = torch.stack([chunk.double().sum(0) for chunk in chunks(features, device)]).sum(0).float() / n
    std = (torch.stack([(chunk - mean).square().sum(0) for chunk in chunks(features, device)]).sum(0) / n).sqrt()
    scale = torch.where(std > 1e-6 * std.max(), 1 / std, 0)  # a unit that never moves says nothing

    def standardised() -> Iterable[tuple[Tensor, Tensor]]:
        return zip(((x - mean) * scale for x in chunks(features, device)), chunks(labels, device), strict=True)

    kept = list(standardised()) if features.nbytes < 2**30 else None
    head = nn.Linear(width, classes, device=device)
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    iterations, l2 = (500, protocol.l2) if protocol.name == "hinge" else (100, protocol.l2 / n)
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=iterations, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        total = l2 / 2 * head.weight.square().sum()
        total.backward()
        for x, y in kept or standardised():
            loss = (hinge(head(x), y) if protocol.name == "hinge" else F.cross_entropy(head(x), y, reduction="sum")) / n
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    optimizer.step(objective)
    with torch.no_grad():
        head.weight.mul_(scale)
        head.bias.sub_(head.weight @ mean)
    return head


def learning_rate(protocol: Protocol, epoch: int) -> float:
    return protocol.lr * protocol.drop ** sum(epoch >= round(share * protocol.epochs) for share in protocol.drops)


def steps_from(start: int, protocol: Protocol, n: int) -> Iterator[Step]:
    per_epoch = math.ceil(n / protocol.batch_size)
    for epoch in range(start // per_epoch, protocol.epochs):
        order = random_stream(0, "probe order", epoch).permutation(n)
        for step in range(max(start - epoch * per_epoch, 0), per_epoch):
            yield epoch, order[step * protocol.batch_size :][: protocol.batch_size]


def descend(
    protocol: Protocol,
    heads: nn.ModuleList,
    features_of: Callable[[Iterator[Step]], Iterator[list[Tensor]]],
    labels: np.ndarray,
    test: Callable[[], list[dict[str, float]]],
    checkpoint: Path,
    checkpoint_seconds: float,
) -> list[list[dict[str, float]]]:
    """The published probes, for all heads at once. Returns each head's test scores, every 5 epochs and at the end.

    `features_of` gives each step's features, whole, to every process, so that all train the same heads.
    """
    optimizer: torch.optim.Optimizer = (
        torch.optim.SGD(heads.parameters(), protocol.lr, momentum=0.9, fused=True)
        if protocol.name == "sgd"
        else torch.optim.Adam(heads.parameters(), protocol.lr, fused=True)
    )
    done, curves = 0, [[] for _ in heads]  # type: ignore[var-annotated]
    if checkpoint.exists():
        state = checkpoints.load(checkpoint)
        heads.load_state_dict(state["heads"])
        optimizer.load_state_dict(state["optimizer"])
        done, curves = state["step"], state["curves"]
    processes.barrier()
    first, per_epoch = processes.rank() == 0, math.ceil(len(labels) / protocol.batch_size)
    progress = Progress("probe steps", protocol.epochs * per_epoch, done, every=10.0 if first else math.inf)
    saved = time.monotonic()
    batches = features_of(steps_from(done, protocol, len(labels)))
    for (epoch, rows), features in zip(steps_from(done, protocol, len(labels)), batches, strict=True):
        optimizer.param_groups[0]["lr"] = learning_rate(protocol, epoch)
        targets = to_device(labels[rows], features[0].device)
        optimizer.zero_grad()
        torch.stack(
            [F.cross_entropy(head(x), targets) for head, x in zip(heads, features, strict=True)]
        ).sum().backward()
        optimizer.step()
        done += 1
        progress.advance()
        processes.exit_if_orphaned()

        saving, ending = first and time.monotonic() - saved >= checkpoint_seconds, done % per_epoch == 0
        if (saving or ending) and not all(weight.isfinite().all() for weight in heads.parameters()):
            raise UserError(f"the probe became NaN or infinite in epoch {epoch + 1}: lower --lr from {protocol.lr:g}")
        if ending and ((epoch + 1) % 5 == 0 or epoch + 1 == protocol.epochs):
            for curve, scores in zip(curves, test(), strict=True):
                curve.append({"epoch": epoch + 1, **scores})
            if first:
                say(
                    f"probe epoch {epoch + 1}/{protocol.epochs}: top-1 "
                    + " ".join(f"{c[-1]['top1']:.2f}" for c in curves)
                )
        if saving:
            state = {"heads": heads.state_dict(), "optimizer": optimizer.state_dict(), "step": done, "curves": curves}
            checkpoints.save(checkpoint, state)
            saved = time.monotonic()
    return curves
