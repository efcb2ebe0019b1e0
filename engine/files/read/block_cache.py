"""GDAL's cache of decoded blocks, which is one for the process and by default grows very large."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rasterio.env import get_gdal_config, set_gdal_config

_LEAST_BYTES = 32 << 20
_SETTING = "GDAL_CACHEMAX"
_lock, _claims, _hosts_own = threading.Lock(), list[int](), list[int]()


@contextmanager
def block_cache(size: int = _LEAST_BYTES) -> Iterator[None]:
    """Jobs that overlap add up. After the last, the cache has the size that it had before."""
    with _lock:
        if not _claims:
            _hosts_own.append(get_gdal_config(_SETTING))
        _claims.append(size)
        set_gdal_config(_SETTING, sum(_claims))
    try:
        yield
    finally:
        with _lock:
            _claims.remove(size)
            set_gdal_config(_SETTING, sum(_claims) if _claims else _hosts_own.pop())
