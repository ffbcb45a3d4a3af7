"""Time to accuracy: a small convolutional network on scikit-learn's 1,797 handwritten digits."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from . import devices
from .wire import Fields

TARGET = 0.98
_HELD_OUT = 360
_MOST_EPOCHS = 200


def _network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(1024, 10)),
    )


def _digits(device: torch.device) -> tuple[Tensor, Tensor]:
    """In the same order in every run, so that the held-out images are too."""
    from sklearn.datasets import load_digits

    images, labels = (torch.as_tensor(array) for array in load_digits(return_X_y=True))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return (images.float() / 16).view(-1, 1, 8, 8)[order].to(device), labels[order].to(device)


def train(case: Fields, device: torch.device, seed: int, wait: Callable[[], None]) -> list[Fields]:
    """The events of its log, as MLPerf names them. Evaluation is on the clock, as it is there."""
    events: list[Fields] = []
    origin, batch, dtype = (
        time.time() - time.perf_counter(),
        case["batch"],
        devices.DTYPES[case["precision"]],
    )
    mixed = torch.autocast(device.type, dtype if dtype.itemsize == 2 else None, dtype.itemsize == 2)

    def log(key: str, value: object = None, **metadata: object) -> None:
        devices.synchronize(device)
        now_ms = 1000 * (origin + time.perf_counter())
        events.append({"time_ms": now_ms, "key": key, "value": value, "metadata": metadata})

    def epoch(model: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor) -> float:
        model.train()
        order = _HELD_OUT + torch.randperm(len(labels) - _HELD_OUT, device=device)
        for rows in torch.split(order, batch):
            with mixed:
                loss = nn.functional.cross_entropy(model(images[rows]), labels[rows])
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad(), mixed:
            guesses = model.eval()(images[:_HELD_OUT]).argmax(1)
        return float((guesses == labels[:_HELD_OUT]).float().mean())

    log("init_start")
    images, labels = _digits(device)
    torch.manual_seed(seed)
    spare, model = _network().to(device), _network().to(device)
    # Libraries warm up on another network and on noise, which the rules allow before the start.
    epoch(spare, torch.optim.Adam(spare.parameters()), torch.rand_like(images))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    told = {"submission_benchmark": "digits", "seed": seed, "global_batch_size": batch}
    for key, value in (
        told | {"train_samples": len(labels) - _HELD_OUT, "eval_samples": _HELD_OUT}
    ).items():
        log(key, value)
    log("init_stop")
    wait()
    log("run_start")
    for number in range(1, _MOST_EPOCHS + 1):
        log("epoch_start", epoch_num=number)
        accuracy = epoch(model, optimizer, images)
        log("epoch_stop", epoch_num=number)
        log("eval_accuracy", accuracy, epoch_num=number)
        if accuracy >= TARGET:
            break
    log("run_stop", status="success" if accuracy >= TARGET else "aborted")
    return events
