"""Nine rounds of manual updates, of inference, or of loading alone."""

import sys

import planted
import torch

model = planted.Model()
for batch in planted.loader(9):
    if sys.argv[1] == "backward":
        model(batch).sum().backward()
    elif sys.argv[1] == "module":
        with torch.no_grad():
            model(batch)
