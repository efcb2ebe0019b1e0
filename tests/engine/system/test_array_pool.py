import numpy as np

from rs_engine.system.array_pool import ArrayPool

SHAPE, DTYPE = (1024, 1024, 3), np.dtype(np.uint16)


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    pool = ArrayPool()
    first = pool.empty(SHAPE, DTYPE)
    first[:] = 7
    view = first[5:, ::2].T
    del first
    (second := pool.empty(SHAPE, DTYPE)).fill(9)
    assert (view == 7).all()
    del view
    assert (pool.empty(SHAPE, DTYPE) == 7).all()
    pool.close()
    assert (second == 9).all()
