"""Finds the servers that a raster points at, before GDAL can call them."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

SERVER_DRIVERS = {
    *("HTTP", "WMS", "WMTS", "WCS", "EEDA", "EEDAI", "DAAS", "PLMOSAIC", "STACIT", "STACTA"),
    "GTI",  # its index can name anything, and is not a format that we can look into
}
_ADDRESS = re.compile(
    r"\b(https?|ftp|s3|gs|az|dods|dap4):/|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs|hdfs)", re.I
)
_SERVICE = re.compile(rb"<(GDAL_WMS|GDAL_WMTS|WCS_GDAL|GDALTileIndexDataset)")
_HEADER_BYTES = 1024  # by which GDAL tells a file's format


def is_remote(name: str) -> bool:
    return bool(_ADDRESS.search(name)) and not Path(name).exists()


def points_at_a_server(path: Path) -> bool:
    """Through any depth of VRTs. Some drivers, such as netCDF, pay no heed to GDAL's proxy."""
    waiting, seen = [path], set[Path]()
    while waiting:
        # What cannot be read is left for GDAL to report.
        with suppress(OSError, RuntimeError, ElementTree.ParseError):
            if (path := waiting.pop().resolve()) in seen or not path.is_file():
                continue
            seen.add(path)
            with path.open("rb") as file:
                header = file.read(_HEADER_BYTES)
            if _SERVICE.search(header):
                return True
            for name in _sources(path) if b"<VRTDataset" in header else ():
                if is_remote(name):
                    return True
                waiting += [path.parent / name, Path(name)]
    return False


def _sources(vrt: Path) -> list[str]:
    tags = ("sourcefilename", "sourcedataset")
    return [e.text or "" for e in ElementTree.parse(vrt).iter() if e.tag.lower() in tags]
