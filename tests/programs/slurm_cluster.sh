# Runs its arguments beside a two-node Slurm. It needs network and pid namespaces of its own.
set -e
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
export SLURM_CONF="$state/slurm.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket=$state/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
StateSaveLocation=$state
SlurmctldPidFile=$state/controller.pid
SlurmctldLogFile=$state/controller.log
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname=localhost Port=7001
NodeName=n2 NodeHostname=localhost Port=7002
PartitionName=all Nodes=n1,n2 Default=YES
CONF
mungekey --create --keyfile "$state/key"
munged --force --key-file "$state/key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/seed"
slurmctld
slurmd -N n1
slurmd -N n2
timeout 60 sh -c 'until [ "$(sinfo -h -o "%D %t")" = "2 idle" ]; do sleep 0.2; done'
"$@"
