"""Published step times, each turned into the job and the cluster that were measured."""

import csv
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rungauge.prediction.cluster import Cluster, Network, Node
from rungauge.prediction.planning.job import Compute, Job, Opaque, Parallel, Training, Transformer
from rungauge.run.planned import Layout


def cluster(accelerator, link_gigabytes, node_gigabits):
    """Eight devices a node, on a fat-tree that does not block."""
    node = Node(accelerator=accelerator, accelerators=8, link=link_gigabytes * 1e9)
    network = Network(topology="fat-tree", bandwidth=node_gigabits * 1e9 / 8, latency=5e-6)
    return Cluster(nodes=64, node=node, network=network)


class Row(NamedTuple):
    table: str
    size: str  # Rows of one size are left out of the fit together.
    label: str
    job: Job
    layout: Layout
    cluster: Cluster
    step_s: float


# Width, layers and heads of the MPT family.
MPT = {
    "125m": (768, 12, 12),
    "350m": (1024, 24, 16),
    "760m": (1536, 24, 12),
    "1b": (2048, 24, 16),
    "3b": (2560, 32, 20),
    "7b": (4096, 32, 32),
    "13b": (5120, 40, 40),
    "30b": (7168, 48, 56),
    "70b": (8192, 80, 64),
}


def records(table):
    if "RUNGAUGE_CORPUS" not in os.environ:
        sys.exit("Set RUNGAUGE_CORPUS to the folder that holds training/.")
    with open(Path(os.environ["RUNGAUGE_CORPUS"], "training", f"{table}.csv"), newline="") as file:
        return list(csv.DictReader(file))


def vtrain(table):
    hardware = cluster("a100-80gb", 300, 800)
    for record in records(table):
        *numbers, milliseconds = list(record.values())[-10:]
        batch, micro, hidden, heads, layers, sequence, tensor, data, pipeline = map(int, numbers)
        model = Transformer(layers, hidden, heads, sequence)
        if table == "vtrain_single_node":  # As vTrain's own model has it.
            model = replace(model, vocabulary=50257, padded_vocabulary=False)
        job = Job(model, Training(batch, precision="fp16", attention="standard"))
        layout = Layout(data, tensor, pipeline, micro, recompute="full")
        label = f"{layers} layers of {hidden}, batch {batch}"
        yield Row(
            table, f"{layers} × {hidden}", label, job, layout, hardware, float(milliseconds) / 1e3
        )


def megatron(table):
    hardware = cluster("a100-80gb", 300, 1600)  # Selene: a NIC for each GPU.
    for record in records(table):
        number = {key: int(value) for key, value in record.items() if value.isdigit()}
        model = Transformer(number["layers"], number["hidden"], number["heads"], number["seq"])
        job = Job(model, Training(number["batch"], precision="fp16", attention="standard"))
        selective = record["mode"] == "seqsel"
        layout = Layout(
            *(number[key] for key in ("dp", "tp", "pp", "microbatch", "interleave")),
            sequence=selective,
            recompute="selective" if selective else "full",
        )
        size, step_s = record["model"], float(record["iteration_s"])
        yield Row(table, size, record["model"], job, layout, hardware, step_s)


def mosaic(table):
    hardware = {
        "a100_80gb": cluster("a100-80gb", 300, 1600),
        "h100_80gb": cluster("h100-80gb", 450, 3200),  # Unstated; a DGX's.
    }
    for record in records(table):
        hidden, layers, heads = MPT[record["Model"]]
        sequence, batch = int(record["SeqLen (T)"]), int(record["GlobalBatchSize"])
        model = Transformer(layers, hidden, heads, sequence, 50368, dropout=False)
        gradients = "bf16" if record["MP Mode"] == "PURE" else "fp32"
        job = Job(model, Training(batch, gradients=gradients, stack="pytorch"))
        layout = Layout(
            data=int(record["# GPUs"]),
            micro_batch=int(record["MicroBatchSize"]),
            sharding="full",
            recompute="full" if record["Activation Checkpointing"] == "True" else "none",
        )
        label = f"MPT-{record['Model']}, sequence {sequence}, {record['GPU'][:4].upper()}"
        step_s = batch * sequence / float(record["Throughput (T/s)"])
        yield Row(table, record["Model"], label, job, layout, hardware[record["GPU"]], step_s)


def dlperf(table):
    """The one-GPU rows are the input, so they are not scored."""
    hardware, alone = cluster("v100-16gb", 150, 100), {}
    for record in records(table):
        if "PyTorch" not in record["framework"]:
            continue
        name, ranks = record["model"].split()[0], int(record["gpus"])
        micro = int(re.findall(r"= ?(\d+)", f"{record['setting']} {record['framework']}")[-1])
        precision = "fp16" if "AMP" in record["setting"] else "fp32"
        label = f"{name}, {precision}, {record['framework'].partition(' bsz')[0]}"
        speed = float(record["samples_per_s"])
        if ranks == 1:
            alone[label, micro] = speed
            continue
        job = Job(
            Opaque({"ResNet50": 25.6e6, "BERT": 110e6}[name]),
            Training(ranks * micro, micro, precision, stack="pytorch"),
            # NVIDIA's BERT asks for buckets of 250 million values, so nothing is sent early.
            Parallel(overlap=name != "BERT"),
            Compute(samples_per_second=alone[label, micro]),
        )
        layout = Layout(data=ranks, micro_batch=micro)
        yield Row(table, name, label, job, layout, hardware, ranks * micro / speed)


READERS = {
    "vtrain_multi_node": vtrain,
    "vtrain_single_node": vtrain,
    "megatron_seqsel_table5": megatron,
    "mosaic_mpt_fsdp": mosaic,
    "dlperf_v100_edr": dlperf,
}


def rows():
    return [row for table, reader in READERS.items() for row in reader(table)]
