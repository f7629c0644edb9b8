"""What each rank runs when MPI was started with MPI_THREAD_FUNNELED."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mpi4py import MPI

import srcad
from srcad.distributed import allreduce

callers = set()


class Watched(MPI.Intracomm):
    def Idup(self):
        duplicate, request = super().Idup()
        request.Wait()
        return Watched(duplicate), request

    def Iallreduce(self, *args):
        callers.add(threading.current_thread())
        return super().Iallreduce(*args)


assert MPI.Query_thread() == MPI.THREAD_FUNNELED
comm = Watched(MPI.COMM_WORLD)
assert allreduce(np.ones(3), comm).wait().tolist() == [comm.size] * 3

uneven = allreduce(np.ones(comm.rank + 1), comm)
with pytest.raises(srcad.SrcadError, match="differ in shape"):
    uneven.wait()

with ThreadPoolExecutor(1) as pool:
    with pytest.raises(srcad.SrcadError, match="main thread"):
        pool.submit(allreduce, 1.0, comm).result()
    assert pool.submit(allreduce(1.0, comm).wait).result() == comm.size

assert callers == {threading.main_thread()}
print("finished")
