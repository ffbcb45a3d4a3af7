import json

import planted
import torch

model = planted.Model()
planted.train(model, planted.loader(3))
with torch.profiler.profile(record_shapes=True) as profiler:
    planted.train(model, planted.loader(4))
planted.train(model, planted.loader(3))
print(json.dumps({event.key: event.count for event in profiler.key_averages()}, sort_keys=True))
