"""rungauge predict"""

from typing import Any

import click

from rungauge import api
from rungauge.cli.output import progress, repeatable, run_options
from rungauge.cli.plan_options import plan_options
from rungauge.cli.summary import print_summary


@click.command()
@click.argument("source", required=False)
@repeatable(
    "cluster",
    "FILE",
    "A cluster file, Slurm's topology.conf, ASTRA-sim's YAML, or a preset: dgx-v100, -a100, -h100 "
    "(the default), -h200, -b200; ethernet-1g, -10g, -25g, -100g.",
)
@repeatable("ranks", "N,…", "Default: the whole cluster, or 8,64,512 on a preset.")
@repeatable(
    "architecture",
    "NAME,…",
    "ddp (the default), ring, parameter-server, sharded-server, peer-to-peer; or all.",
)
@repeatable(
    "algorithm",
    "NAME,…",
    "ring, tree, halving-doubling, hierarchical, direct; or all. Default: the backend's choice.",
)
@repeatable(
    "topology",
    "NAME,…",
    "The same nodes on a switch, fat-tree, rail, torus, dragonfly, hybrid-optical or "
    "hyper-flex-lion.",
)
@repeatable("bandwidth", "RATE,…", "Of each node, such as 100Gbit/s.")
@repeatable("placement", "NAME,…", "packed (the default), spread, striped or random.")
@repeatable("bucket-size", "SIZE,…", "Of DDP's buckets, such as 100MiB.")
@repeatable("compression", "FACTOR,…", "Gradients shrink this many times.")
@repeatable("servers", "N,…", "The shards of a parameter server.")
@repeatable("staleness", "STEPS,…", "How far a rank may run ahead of the parameter server.")
@repeatable("speed", "FACTOR,…", "Devices compute this many times as fast.")
@repeatable("straggler", "FACTOR,…", "One rank takes this many times as long to compute.")
@repeatable(
    "fail", "A:B[=SHARE]", "Cut a cable, as in leaf0:spine0, or leave its link a share such as 25%."
)
@repeatable("alongside", "SOURCE@RANKS", "Another job that shares the network.")
@repeatable("calibrate", "PATH", "A log of nccl-tests, or a run that measured collectives.")
@click.option("--replay", is_flag=True, help="Predict a run on its own cluster, as a check.")
@repeatable(
    "collective",
    "KIND,…",
    "Instead of a SOURCE: all-reduce, all-gather, reduce-scatter, broadcast or all-to-all.",
)
@repeatable("size", "SIZE,…", "Of the collective's whole buffer, or of the study's gradients.")
@click.option("--study", metavar="optical", help="Compare architectures on optical networks.")
@plan_options
@run_options
def predict(as_json: bool, **options: Any) -> None:
    """Predict the step time of SOURCE on a cluster.

    SOURCE is a run (by default the latest with training steps), a step or job file, a Hugging Face
    config.json, Chakra traces or a flow list. Options that are repeated or given a list are
    predicted in every combination.

    \b
      rungauge predict RUN --cluster cluster.toml --ranks 8,64,512
      rungauge predict --cluster ethernet-10g --architecture all --compression 1,4
      rungauge predict --collective all-reduce --size 1GiB --cluster dgx-a100
      rungauge predict --study optical
    """
    with progress() as advance:
        run = api.predict(progress=advance, **options)
    print_summary(api.summary(run), as_json)
