"""rungauge bench"""

import signal
import sys
from typing import Any

import click

from rungauge import api
from rungauge.cli.output import plain, print_json, progress, repeatable, run_options
from rungauge.cli.summary import print_summary


@click.command()
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@repeatable("command", "CMD", "Time this instead of a workload. Repeat it to compare commands.")
@click.option("--pattern", metavar="REGEX", help="Finds the samples a second that commands print.")
@repeatable("device", "LIST", "cpu, cuda, cuda:1, xpu, mps or all. Default: the first accelerator.")
@repeatable(
    "batch",
    "LIST",
    "Such as 8,32; 1..64, which doubles; max; or 1..max.",
    "--batch-size",
    "batch",
)
@repeatable("precision", "LIST", "fp32, tf32, bf16, fp16 or fp64.")
@click.option(
    "--compile",
    metavar="[LIST]",
    is_flag=False,
    flag_value="eager,compiled",
    help="eager or compiled. Without a value, both.",
)
@repeatable("mode", "LIST", "train (the default) or infer.")
@repeatable("preset", "LIST", "standard (the default) or small.")
@repeatable("threads", "LIST", "CPU threads of each process.")
@repeatable("devices", "LIST", "Devices on each node, such as 1,2,4.")
@repeatable("nodes", "LIST", "Nodes of a Slurm job, or of --hosts.")
@repeatable("hosts", "LIST", "Nodes to reach by ssh, without Slurm.")
@repeatable("scaling", "LIST", "weak (the default): --batch is each device's; strong: of all.")
@repeatable("size", "LIST", "Of collectives, such as 4KiB,64MiB.")
@repeatable(
    "env", "NAME=PREFIX", "Also run under this prefix. Of several, the first is the baseline."
)
@repeatable("python", "[NAME=]PATH", "The interpreter with PyTorch, or that of one --env.")
@repeatable("tenants", "LIST", "Copies that share the device, such as 1,2,4.")
@click.option("--soak", metavar="TIME", help="Run each case this long, to show throttling.")
@click.option("--budget", metavar="TIME", help="Start no further round after this. Default: 2m.")
@click.option("--runs", metavar="N", help="Take exactly this many samples of each case.")
@click.option("--seconds", metavar="TIME", help="Of steady steps in each sample. Default: 1s.")
@click.option("--timeout", metavar="TIME", help="When a sample counts as hung.")
@click.option(
    "--memory", metavar="SIZE", help="The most that a case may add to what PyTorch itself takes."
)
@click.option("--price", metavar="N", help="Of an hour of the machine, for the cost of the work.")
@click.option("--cold", is_flag=True, help="Start each process afresh, and never by a fork.")
@click.option("--slurm", is_flag=True, help="Submit the sweep with sbatch.")
@click.option("--each-node", is_flag=True, help="Submit it to each node, and flag the outliers.")
@click.option("--partition", metavar="NAME", help="For --slurm.")
@repeatable("sbatch", "OPTION", "For --slurm, such as --sbatch=--account=lab.")
@click.option("--dry-run", is_flag=True, help="Print the Slurm script, or else the cases.")
@click.option("--resume", metavar="RUN", help="Continue an interrupted sweep.")
@run_options
def bench(
    workloads: tuple[str, ...],
    dry_run: bool,
    resume: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure devices and environments, or compare any commands.

    With no WORKLOAD, it gives a picture of this machine in about two minutes.

    \b
    models       resnet50 bert gpt2 vit autoencoder, or your own as file.py:function
    ceilings     matmul memory copy launch
    collectives  all-reduce all-gather reduce-scatter broadcast all-to-all
    digits       the time to train to 98% accuracy
    methods      each of rungauge.methods, beside what it replaces

    \b
      rungauge bench resnet50 bert --batch 1..max --precision fp32,bf16
      rungauge bench resnet50 --env box='apptainer exec --nv torch.sif'
      rungauge bench --command 'python old.py' --command 'python new.py'
    """
    if dry_run:
        text = api.bench_plan(workloads, **options)
        print_json({"plan": text}) if as_json else click.echo(text, nl=False)
        return
    try:
        with progress() as advance:
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, signal.default_int_handler)
            run = api.bench(workloads, resume=resume, force=force, progress=advance, **options)
    except KeyboardInterrupt as error:
        click.echo(plain(f"rungauge: interrupted. {error}").strip(), err=True)
        sys.exit(130)
    print_summary(api.summary(run), as_json)
    sys.exit(run.exit_code or 0)
