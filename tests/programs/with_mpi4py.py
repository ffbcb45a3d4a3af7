import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
data = numpy.ones(50)
for _ in range(4):
    if world.rank == 0:
        world.Send(data, 1)
    else:
        world.Recv(data, 0)
world.Allreduce(MPI.IN_PLACE, data)
world.Allgatherv(data[: 1 + world.rank], [numpy.empty(3), [1, 2]])
