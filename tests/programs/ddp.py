"""ddp.py STEPS [START_METHOD]: rank 1 is 40 ms late to each backward pass."""

import sys
import time

import planted
import torch
import torch.distributed as dist

if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = planted.Model()
    if dist.get_rank() == 1:
        model.register_forward_hook(lambda *_: time.sleep(0.04))
    workers = {"num_workers": 2, "multiprocessing_context": sys.argv[2]} if sys.argv[2:] else {}
    batches = planted.loader(int(sys.argv[1]), **workers)
    planted.train(torch.nn.parallel.DistributedDataParallel(model), batches)
    dist.barrier()
    dist.destroy_process_group()
