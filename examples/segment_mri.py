"""Trains a 3D network with 7×7×7 kernels to find the brain in an MRI of a head.

    apt-get install mricron-data; pip install nibabel
    python examples/segment_mri.py [--plain]

The volume is Colin 27 (Holmes et al., 1998), as Chris Rorden's MRIcron ships it. The network
trains on one half of the head, and is scored on the mirror image of the other.
"""

import argparse
import time

import nibabel
import torch
from torch import nn
from torch.nn import functional

from rungauge.methods.convolution import accelerate

TEMPLATES = "/usr/share/mricron/templates"


def volumes(millimetres):
    """The head, and the brain's mask."""
    head, brain = (
        torch.as_tensor(nibabel.load(f"{TEMPLATES}/{name}.nii.gz").get_fdata()).float()[None, None]
        for name in ("ch2", "ch2bet")
    )
    head, brain = (functional.avg_pool3d(v, millimetres) for v in (head, (brain > 0).float()))
    return ((head - head.mean()) / head.std()).contiguous(), (brain > 0.5).float().contiguous()


def network():
    layers = []
    for inputs, outputs in ((1, 8), (8, 16), (16, 16), (16, 8)):
        layers += [nn.Conv3d(inputs, outputs, 7, padding=3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv3d(8, 1, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plain", action="store_true", help="use PyTorch's convolutions")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--millimetres", type=int, default=3, help="the size of a voxel")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    halves = [volume.chunk(2, dim=2) for volume in volumes(arguments.millimetres)]
    (head, other_head), (brain, other_brain) = ((one, other.flip(2)) for one, other in halves)
    model = network() if arguments.plain else accelerate(network())
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, arguments.steps)
    for step in range(arguments.steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(model(head), brain)
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.4f} in {time.perf_counter() - began:.2f} s")
    with torch.no_grad():
        found = model(other_head) > 0
    dice = 2 * (found * other_brain).sum() / (found.sum() + other_brain.sum())
    print(f"Dice score on the other half: {dice:.3f}")


if __name__ == "__main__":
    main()
