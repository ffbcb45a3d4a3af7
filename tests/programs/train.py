"""train.py STEPS [ACCUMULATE [OPTIMIZERS]]"""

import sys

import planted
import torch

steps, accumulate, optimizers = [*map(int, sys.argv[1:]), 1, 1][:3]
torch.manual_seed(0)
model = planted.Model()
own = [planted.Optimizer(model.parameters()) for _ in range(optimizers)]
print(planted.train(model, planted.loader(steps * accumulate), own, accumulate))
