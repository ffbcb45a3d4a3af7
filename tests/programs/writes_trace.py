"""Has torch.profiler write four steps to trace.json."""

import time

import torch
import torch.distributed as dist


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        time.sleep(0.03)
        return torch.ones(5, 7)


torch.set_num_threads(1)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.Linear(7, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with torch.profiler.profile(
    schedule=torch.profiler.schedule(wait=1, warmup=1, active=4, repeat=1),
    on_trace_ready=lambda profiler: profiler.export_chrome_trace("trace.json"),
    record_shapes=True,
    with_stack=True,
) as profiler:
    for batch in torch.utils.data.DataLoader(Rows(), None):
        model(batch).sum().backward()
        dist.all_reduce(torch.ones(11))
        optimizer.step()
        profiler.step()
dist.destroy_process_group()
