"""What the runtime must know about a model, and how an ONNX file stores it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from rs_engine.config import DEFAULT_MIN_PSNR
from rs_engine.errors import ModelError

METADATA_KEY = "rs_engine"
FORMAT_VERSION = 1
MOST_OVERLAP = 0.5
# Left out where unused, so that earlier releases still read those files.
_OPTIONAL_FIELDS = ("band_names", "takes_reflectance", "window_overlap")

Task: TypeAlias = Literal["upscale", "clouds"]


@dataclass(frozen=True)
class ModelInfo:
    scale: int
    bands: int
    output_bands: int
    halo: int  # the input pixels of context that a tile needs on each side
    halo_error: float  # the largest seam measured with that halo, in 8-bit levels
    peak_values: int = 1  # the most activations alive at once, for each input pixel
    widest_values: int = 1  # the same for the largest single tensor
    task: Task = "upscale"  # for clouds, the outputs are the probability of cloud, then any shadow
    value_range: tuple[float, float] = (0.0, 1.0)  # black and white, in and out
    size_multiple: int = 1
    channels_last: bool = False
    batches: bool = True
    fixed_size: tuple[int, int] | None = None  # the only height and width that it takes
    min_psnr: float = DEFAULT_MIN_PSNR  # the drift budget that it was built to
    calibrated_levels: tuple[int, int] = (0, 255)  # a typical calibration tile's range
    provenance: dict[str, str] = field(default_factory=dict)
    band_names: tuple[str, ...] = ()  # of a model that takes more than red, green and blue
    takes_reflectance: bool = False  # from 0 to 1, and not a scene's own range
    # Of a fixed size: the share by which neighbours overlap, in a grid that never moves.
    window_overlap: float = 0

    def to_json(self) -> str:
        fields = {k: v for k, v in asdict(self).items() if v or k not in _OPTIONAL_FIELDS}
        return json.dumps({"format_version": FORMAT_VERSION} | fields)

    @classmethod
    def from_json(cls, text: str | bytes) -> "ModelInfo":
        try:
            fields: dict[str, Any] = {
                k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(text).items()
            }
            if fields.pop("format_version") > FORMAT_VERSION:
                raise ModelError("the model comes from a later release: upgrade rs-engine")
            info = cls(**fields)
            counts = (
                info.scale,
                info.bands,
                info.output_bands,
                info.size_multiple,
                info.halo + 1,
                info.peak_values,
                info.widest_values,
            )
            if not all(isinstance(count, int) and count > 0 for count in counts):
                raise ValueError("a count is not a positive whole number")
            if not 0 <= info.window_overlap <= MOST_OVERLAP:
                raise ValueError("its windows' overlap is out of range")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ModelError(
                f"the model's metadata is damaged ({error}): export it again"
            ) from error
        return info
