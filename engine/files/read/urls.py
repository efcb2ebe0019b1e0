"""A GeoTIFF on a server that the user names: GDAL's name for it, its settings and its secrets."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from rs_engine.errors import InputError

OFFLINE = "offline://rs-engine"  # curl refuses this address without a connection

_URL = re.compile(r"(https?|s3)://(?:([^?]*)@(?=[^@/?]+/))?([^?#]*)(?:\?([^#]*))?.*", re.I | re.S)
_RASTERIO_LOGS = ("rasterio._base", "rasterio._env", "rasterio._err", "rasterio._io")


def is_url(source: str) -> bool:
    return bool(_URL.fullmatch(source))


def public_name(source: str) -> str:
    """Without a URL's password and query, which may hold a signature. Other names are unchanged."""
    return f"{url[1]}://{url[3]}" if (url := _URL.fullmatch(source)) else source


def for_gdal(source: str) -> tuple[str, dict[str, object]]:
    """GDAL's name for a URL, and the settings under which it reads that and nothing else."""
    url = _URL.fullmatch(source)
    assert url
    scheme, user, path, query = url.groups()
    is_s3 = scheme.lower() == "s3"
    if is_s3 and user:
        raise InputError("give S3 keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    name = f"/vsis3/{path}" if is_s3 else f"/vsicurl/{scheme.lower()}://{path}"
    name += f"?{query}" if query and not is_s3 else ""
    settings: dict[str, object] = {
        "CPL_VSIL_CURL_ALLOWED_FILENAME": name,
        "CPL_VSIL_CURL_NON_CACHED": name.partition(":")[0],  # the file may change between jobs
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
        "GDAL_PAM_ENABLED": False,
    }
    patience = {"GDAL_HTTP_MAX_RETRY": 3, "GDAL_HTTP_RETRY_DELAY": 1, "GDAL_HTTP_TIMEOUT": 120}
    settings |= {key: value for key, value in patience.items() if key not in os.environ}
    if user:
        settings["GDAL_HTTP_USERPWD"] = unquote(user)
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        settings["CPL_AWS_EC2_API_ROOT_URL"] = OFFLINE
    return name, settings


@contextmanager
def secrets_hidden(source: str) -> Iterator[None]:
    """Keeps a URL's query out of errors and of rasterio's logs, both of which quote GDAL."""
    url = _URL.fullmatch(source)
    if not (url and (query := url[4])):
        yield
        return

    def cleaned(text: str) -> str:
        for part in sorted({query, *query.split("/")}, key=len, reverse=True):
            text = text.replace(part, "***") if part == query or len(part) > 3 else text
        return text

    def clean_record(record: logging.LogRecord) -> bool:
        record.msg, record.args = cleaned(record.getMessage()), None
        return True

    for name in _RASTERIO_LOGS:
        logging.getLogger(name).addFilter(clean_record)
    try:
        yield
    except InputError as error:
        raise InputError(cleaned(str(error))) from None
    finally:
        for name in _RASTERIO_LOGS:
            logging.getLogger(name).removeFilter(clean_record)
