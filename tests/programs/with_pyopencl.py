import numpy
import pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices())
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
source = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
twice = cl.Program(context, source).build().twice
x = numpy.ones(1 << 20, numpy.float32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, x.nbytes)
cl.enqueue_copy(queue, buffer, x)
events = [twice(queue, x.shape, None, buffer) for _ in range(5)]
cl.enqueue_copy(queue, x, buffer)
print([event.profile.end - event.profile.start for event in events])
