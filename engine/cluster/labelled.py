"""Reads the labels of xarray's arrays, and carries them onto the enlargement."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rs_engine.errors import InputError
from rs_engine.pictures.bands import COLOUR_NAMES, common_name, names_classes

_ROWS, _COLUMNS = ("y", "lat", "latitude"), ("x", "lon", "longitude")
_NODATA_NAMES = ("_FillValue", "missing_value", "fill_value", "nodata")  # in rioxarray's order


def each_stack(dataset: Any, upscale: Callable[[Any], Any]) -> Any:
    """Upscales a Dataset's variables as the bands of one picture for each dtype and nodata."""
    import xarray

    stacks: dict[object, list[Any]] = {}
    results = {name: v for name, v in dataset.data_vars.items() if not _axes(v)}
    for name, variable in dataset.data_vars.items():
        if name not in results:
            kind = variable.dims, variable.dtype, repr(stated_nodata(variable))
            stacks.setdefault(name if variable.ndim > 2 else kind, []).append(variable)
    for variables in stacks.values():
        if len(variables) == 1:
            results[variables[0].name] = upscale(variables[0])
            continue
        stack = xarray.concat(variables, "variable", coords="minimal", compat="override")
        large = upscale(stack.assign_coords(variable=[_name_of(v) for v in variables]))
        for i, variable in enumerate(variables):
            band = bands_last(large.isel(variable=i, drop=True)).data
            results[variable.name] = relabelled(bands_last(variable), band).transpose(
                *variable.dims
            )
    ordered = {name: results[name] for name in dataset.data_vars}
    return type(dataset)(ordered, attrs=dataset.attrs)


def band_names(array: Any) -> list[str]:
    """Of an array whose bands are last: from their coordinate, or as rioxarray keeps them."""
    count = array.shape[2] if array.ndim == 3 else 1
    along = [c.values for c in array.coords.values() if c.dims == array.dims[2:] and c.ndim]
    stated = array.attrs.get("long_name")
    for names in (*along, stated or ()):
        if count > 1 and np.shape(names) == (count,) and any(isinstance(n, str) for n in names):
            return [str(name or "") for name in names]
    return [_name_of(array) if count == 1 else ""] * count


def is_placed(array: Any) -> bool:
    """Whether it has a georeference."""
    return "transform" in array.attrs or all(axis in array.coords for axis in array.dims[:2])


def _name_of(array: Any) -> str:
    """Of a single band: the first of its names that tells its role, or else its own."""
    names = [n for n in (array.name, array.attrs.get("long_name")) if isinstance(n, str)]
    telling = (n for n in names if names_classes(n) or common_name(n) in COLOUR_NAMES)
    return "flags" if "flag_meanings" in array.attrs else next(telling, [*names, ""][0])


def _axes(array: Any) -> list[Any]:
    return [dim for names in (_ROWS, _COLUMNS) for dim in array.dims if str(dim).lower() in names]


def bands_last(array: Any) -> Any:
    axes = _axes(array)
    if len(axes) != 2 or array.ndim > 3:
        raise InputError(f"a DataArray has y, x and at most one more dimension, not {array.dims}")
    if any({"gcps", "rpcs"} & values.attrs.keys() for values in array.coords.values()):
        raise InputError("this is placed by control points or RPCs: upscale its file with rs-infer")
    return array.transpose(*axes, ...)


def stated_nodata(array: Any) -> float | None:
    return next((array.attrs[name] for name in _NODATA_NAMES if name in array.attrs), None)


def relabelled(array: Any, large: Any) -> Any:
    """Both have rows and columns first."""
    axes, scale = array.dims[:2], len(large) // len(array)
    coordinates = {
        name: values.copy() for name, values in array.coords.items() if not {*values.dims} & {*axes}
    }
    steps = [None, None]
    for values in coordinates.values():
        if "GeoTransform" in values.attrs:  # as rioxarray keeps it
            terms = np.array(values.attrs["GeoTransform"].split(), float)
            steps = [terms[5], terms[1]]
            terms[[1, 2, 4, 5]] /= scale
            values.attrs["GeoTransform"] = " ".join(map(str, terms.tolist()))
    for axis, step in zip(axes, steps, strict=True):
        if axis in array.coords:
            centres = _finer(array[axis].values, scale, step)
            coordinates[axis] = (axis, centres, array[axis].attrs)
    attributes = {k: v for k, v in array.attrs.items() if not k.startswith("STATISTICS_")}
    if "transform" in attributes:  # as stackstac and older readers keep it
        a, b, c, d, e, f = attributes["transform"][:6]
        attributes["transform"] = (a / scale, b / scale, c, d / scale, e / scale, f)
    for name in {"res", "resolution"} & attributes.keys():
        attributes[name] = np.divide(attributes[name], scale).tolist()
    result = type(array)(large, coordinates, array.dims, array.name, attributes)
    kept = ("grid_mapping", "_FillValue", "scale_factor", "add_offset", "dtype", "rasterio_dtype")
    result.encoding = {key: array.encoding[key] for key in kept if key in array.encoding}
    return result


def _finer(centres: Any, scale: int, step: float | None) -> Any:
    if len(centres) == 1 and step is None:
        raise InputError("one row or column with no GeoTransform does not tell the pixel size")
    steps = np.gradient(centres.astype(float)) if len(centres) > 1 else np.array([step])
    return (centres[:, None] + steps[:, None] * ((np.arange(scale) + 0.5) / scale - 0.5)).ravel()
