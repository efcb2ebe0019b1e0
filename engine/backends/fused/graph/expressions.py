"""Tensors that are not yet computed, and the algebra that folds operations into convolutions."""

from collections import defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from typing import TypeAlias

import numpy as np

from rs_engine.backends.fused.graph.network import (
    PLANE_WIDTHS,
    Addend,
    Conv,
    Floats,
    MaxPool,
    Network,
    Operation,
    Plane,
    Pointwise,
    Step,
    WritePlanar,
)
from rs_engine.errors import BackendError
from rs_engine.graph.nodes import block_order

_WIDEST = PLANE_WIDTHS[-1]
_NARROWEST_INT8 = 32  # tensor cores take 32 bytes at a time
_MOST_REPEATED = 4  # channels, since each is a load of its own


@dataclass(frozen=True)
class Stored:
    """`gain` times the planes, enlarged `zoom` times by nearest neighbour."""

    planes: tuple[Plane, ...]
    zoom: int = 1
    gain: float = 1.0
    quantum: float | None = None  # the graph rounds the planes' values to multiples of this

    @property
    def channels(self) -> int:
        return sum(plane.channels for plane in self.planes)

    @property
    def scale(self) -> Fraction:
        return self.planes[0].scale * self.zoom


@dataclass(frozen=True)
class Deferred:
    """leaky(shuffle(conv(source) + bias) + before) + after, which can still absorb more.

    With a shuffle, the output channels are ordered by row, column and then final channel.
    """

    source: Stored
    weight: Floats
    bias: Floats
    slope: Floats | None = None
    before: tuple[Stored, ...] = ()
    after: tuple[Stored, ...] = ()
    shuffle: int = 1
    quanta: Floats | None = None  # the weights are multiples of these, one for each output
    stride: int = 1
    repeats_edges: bool = False

    @property
    def channels(self) -> int:
        return len(self.weight) // self.shuffle**2

    @property
    def scale(self) -> Fraction:
        return self.source.scale * self.shuffle / self.stride

    @property
    def is_plain(self) -> bool:
        return self.weight.shape[-1] == 3 and self.stride == 1 and not self.repeats_edges

    @property
    def is_linear(self) -> bool:
        return self.slope is None


Tensor: TypeAlias = Stored | Deferred


class Builder:
    """Applies operations to tensors, and writes out a convolution only when it must."""

    def __init__(self, bands: int) -> None:
        self.image = Stored((Plane(bands, Fraction(1), is_input=True),))
        self._steps: list[Step] = []
        self._from_convs: set[Plane] = set()
        self._int8_twins: dict[Plane, dict[float, Plane]] = defaultdict(dict)
        self._int8_layers = 0

    def convolve(
        self,
        tensor: Tensor,
        weight: Floats,
        bias: Floats,
        quanta: Floats | None = None,
        stride: int = 1,
        repeats_edges: bool = False,
    ) -> Deferred:
        source = self.store(tensor)
        deferred = Deferred(
            replace(source, gain=1.0),
            weight,
            bias,
            quanta=quanta,
            stride=stride,
            repeats_edges=repeats_edges,
        )
        if source.zoom > 1 and not deferred.is_plain:
            return replace(deferred, source=self._plain(source))
        return _reweighted(deferred, source.gain)

    def quantise(self, tensor: Tensor, quantum: float) -> Stored:
        """Only INT8 convolutions see the rounding. Other readers keep the finer values."""
        stored = self.store(tensor)
        return replace(stored, quantum=quantum / abs(stored.gain) if stored.gain else None)

    def activate(self, tensor: Tensor, slope: Floats) -> Deferred:
        if isinstance(tensor, Stored) or not tensor.is_linear:
            tensor = self._copy(tensor)
        per_channel = np.broadcast_to(slope, tensor.channels)
        return replace(tensor, slope=np.tile(per_channel, tensor.shuffle**2))

    def multiply(self, tensor: Tensor, factor: float) -> Tensor:
        # A leaky activation commutes with positive factors only.
        if isinstance(tensor, Stored) or (factor <= 0 and not tensor.is_linear):
            stored = self.store(tensor)
            return replace(stored, gain=stored.gain * factor)
        return replace(
            _reweighted(tensor, factor),
            bias=tensor.bias * np.float32(factor),
            before=tuple(replace(term, gain=term.gain * factor) for term in tensor.before),
            after=tuple(replace(term, gain=term.gain * factor) for term in tensor.after),
        )

    def shift(self, tensor: Tensor, amount: float) -> Deferred:
        if isinstance(tensor, Stored) or not tensor.is_linear:
            tensor = self._copy(tensor)
        return replace(tensor, bias=tensor.bias + np.float32(amount))

    def pointwise(
        self, operation: Operation, tensors: list[Tensor], bounds: tuple[float, float] = (0, 0)
    ) -> Stored:
        parts = [self._plain(self.store(tensor)) for tensor in tensors]
        widest = max(parts, key=lambda part: part.channels)
        layout = [(plane.channels, plane.scale) for plane in widest.planes]
        for part in parts:
            alike = [(plane.channels, plane.scale) for plane in part.planes] == layout
            if not alike and (part.channels, part.scale) != (1, widest.scale):
                raise BackendError(f"a {operation} joins tensors of different shapes")
        outputs = tuple(Plane(*facts) for facts in layout)
        for i, output in enumerate(outputs):
            sources = tuple(part.planes[i % len(part.planes)] for part in parts)
            self._steps.append(Pointwise(operation, sources, output, bounds))
        return Stored(outputs)

    def pool(self, tensor: Tensor, size: int, stride: int, padding: int) -> Stored:
        sources = self._plain(self.store(tensor)).planes
        outputs = tuple(Plane(plane.channels, plane.scale / stride) for plane in sources)
        self._steps += [
            MaxPool(*pair, size, padding) for pair in zip(sources, outputs, strict=True)
        ]
        return Stored(outputs)

    def add(self, left: Tensor, right: Tensor) -> Deferred:
        if (left.channels, left.scale) != (right.channels, right.scale):
            raise BackendError("an Add broadcasts")
        if isinstance(left, Stored):
            left, right = right, left
        total, term = left if isinstance(left, Deferred) else self._copy(left), self.store(right)
        if total.is_linear and total.is_plain and total.shuffle == term.zoom > 1:
            return replace(total, before=(*total.before, term))
        if term.zoom > 1 or [plane.channels for plane in term.planes] != _split(term.channels):
            term = self.store(self._copy(term))
        if total.is_linear:
            return replace(total, before=(*total.before, term))
        return replace(total, after=(*total.after, term))

    def concatenate(self, tensors: list[Tensor]) -> Stored:
        parts = [self.store(tensor) for tensor in tensors]
        if len({part.scale for part in parts}) > 1:
            raise BackendError("a Concat joins tensors of different sizes")
        parts = [self._plain(part) for part in parts]
        quantum = parts[0].quantum if len({part.quantum for part in parts}) == 1 else None
        return Stored(tuple(plane for part in parts for plane in part.planes), quantum=quantum)

    def enlarge(self, tensor: Tensor, factor: int) -> Stored:
        stored = self.store(tensor)
        return replace(stored, zoom=stored.zoom * factor)

    def shuffle(self, tensor: Tensor, factor: int, mode: str) -> Deferred:
        if isinstance(tensor, Stored) or not _can_shuffle(tensor):
            tensor = self._copy(self._plain(self.store(tensor)))
        order = block_order(tensor.channels, factor, mode)
        slope, quanta = (None if v is None else v[order] for v in (tensor.slope, tensor.quanta))
        weight, bias = tensor.weight[order], tensor.bias[order]
        return replace(tensor, weight=weight, bias=bias, slope=slope, shuffle=factor, quanta=quanta)

    def store(self, tensor: Tensor) -> Stored:
        if isinstance(tensor, Stored):
            return tensor
        planes = tuple(Plane(channels, tensor.scale) for channels in _split(tensor.channels))
        tensor = self._in_int8_if_possible(_with_enlarged_terms_as_inputs(tensor))
        step = tensor.source.zoom * tensor.shuffle
        for (y, x), (index, plane) in product(np.ndindex(step, step), enumerate(planes)):
            self._steps.append(_conv(tensor, index, plane, (y, x)))
        self._from_convs.update(planes)
        return Stored(planes)

    def finish(self, tensor: Tensor) -> Network:
        """The last convolution draws the picture, and does a last shuffle at no cost."""
        if isinstance(tensor, Deferred) and not _can_draw(tensor):
            tensor = _with_enlarged_terms_as_inputs(tensor)
        if isinstance(tensor, Stored) or not _can_draw(tensor):
            tensor = self._copy(self._plain(self.store(tensor)))
        blocks = self._in_int8_if_possible(replace(tensor, shuffle=1))
        last = _conv(blocks, 0, Plane(blocks.channels, blocks.scale), (0, 0))
        return self._ending_in([replace(last, draws=tensor.shuffle)])

    def finish_planar(self, tensor: Tensor, planar: list[slice]) -> Network:
        """For a result that lies in several planes. Writing them does a last shuffle."""
        shuffle = 1
        if isinstance(tensor, Deferred) and not _terms(tensor) and len(tensor.weight) <= _WIDEST:
            tensor, shuffle = replace(tensor, shuffle=1), tensor.shuffle
        (blocks,) = self._plain(self.store(tensor)).planes
        network = self._ending_in([WritePlanar(blocks, shuffle, bands) for bands in planar])
        return replace(network, planar=tuple(planar))

    def _ending_in(self, last: list[Step]) -> Network:
        """Leaves out what nothing reads."""
        read = {p for step in last for p in step.planes}
        read |= {p for step in self._steps for p in step.planes[:-1]}
        steps: list[Step] = []
        for step in self._steps:
            forms = (step.planes[-1], *self._int8_twins[step.planes[-1]].values())
            if outputs := tuple(plane for plane in forms if plane in read):
                steps.append(replace(step, outputs=outputs) if isinstance(step, Conv) else step)
        return Network(self.image.planes[0], (*steps, *last), self._int8_layers)

    def _in_int8_if_possible(self, deferred: Deferred) -> Deferred:
        """Reads INT8 twins of the sources, which their producers will write as well or instead."""
        source, quantum = deferred.source, deferred.source.quantum
        fits = all(p.width >= _NARROWEST_INT8 and p in self._from_convs for p in source.planes)
        if deferred.quanta is None or quantum is None or source.zoom > 1 or not fits:
            return replace(deferred, quanta=None)
        self._int8_layers += 1
        twins = tuple(
            self._int8_twins[plane].setdefault(quantum, replace(plane, quantum=quantum))
            for plane in source.planes
        )
        return replace(deferred, source=Stored(twins))

    def _copy(self, tensor: Tensor) -> Deferred:
        """An identity convolution, for operations that have no other to join."""
        zeros = np.zeros(tensor.channels, np.float32)
        return self.convolve(tensor, _identity(tensor.channels), zeros)

    def _plain(self, stored: Stored) -> Stored:
        return stored if (stored.zoom, stored.gain) == (1, 1) else self.store(self._copy(stored))


def _reweighted(deferred: Deferred, factor: float) -> Deferred:
    quanta = (
        deferred.quanta * np.float32(factor) if deferred.quanta is not None and factor else None
    )
    return replace(deferred, weight=deferred.weight * np.float32(factor), quanta=quanta)


def _terms(deferred: Deferred) -> tuple[Stored, ...]:
    return deferred.before + deferred.after


def _can_shuffle(deferred: Deferred) -> bool:
    return deferred.shuffle == deferred.source.zoom == 1 and not _terms(deferred)


def _can_draw(deferred: Deferred) -> bool:
    def fits(term: Stored) -> bool:
        few = len(term.planes) == 1 and term.channels <= _MOST_REPEATED
        return term.zoom == deferred.shuffle and (term.zoom == 1 or few)

    in_one_launch = deferred.source.zoom == 1 and len(deferred.weight) <= _WIDEST
    return in_one_launch and all(map(fits, _terms(deferred)))


def _with_enlarged_terms_as_inputs(deferred: Deferred) -> Deferred:
    """Each becomes more input channels, which every phase of the shuffle copies through."""
    for term in [term for term in deferred.before if term.zoom > 1]:
        copy = np.tile(_identity(term.channels) * term.gain, (term.zoom**2, 1, 1, 1))
        source = Stored(deferred.source.planes + term.planes)
        weight = np.concatenate([deferred.weight, copy], 1)
        deferred = replace(deferred, source=source, weight=weight, quanta=None)
    return replace(deferred, before=tuple(term for term in deferred.before if term.zoom == 1))


def _split(channels: int) -> list[int]:
    return [min(_WIDEST, channels - first) for first in range(0, channels, _WIDEST)]


def _identity(channels: int) -> Floats:
    weight = np.zeros((channels, channels, 3, 3), np.float32)
    weight[:, :, 1, 1] = np.eye(channels)
    return weight


def _gather_taps(weight: Floats, zoom: int, phase: tuple[int, int]) -> Floats:
    """Enlarging and then convolving is, for each output phase, a convolution of the original."""
    if zoom == 1:
        return weight
    rows, columns = ([(offset + tap) // zoom + 1 for tap in (-1, 0, 1)] for offset in phase)
    gathered = np.zeros_like(weight)
    for y, x in np.ndindex(3, 3):
        gathered[:, :, rows[y], columns[x]] += weight[:, :, y, x]
    return gathered


def _conv(deferred: Deferred, index: int, output: Plane, phase: tuple[int, int]) -> Conv:
    """The launch that fills one phase of the output's plane number `index`."""
    first = _WIDEST * index
    if deferred.shuffle > 1:
        first += (phase[0] * deferred.shuffle + phase[1]) * deferred.channels

    def for_output(array: Floats, padding: float = 0) -> Floats:
        padded = np.full((output.width, *array.shape[1:]), padding, np.float32)
        padded[: output.channels] = array[first : first + output.channels]
        return padded

    sources = deferred.source.planes
    live = np.concatenate([np.arange(plane.width) < plane.channels for plane in sources])
    weight = np.zeros((output.width, len(live), *deferred.weight.shape[2:]), np.float32)
    weight[:, live] = _gather_taps(for_output(deferred.weight), deferred.source.zoom, phase)
    return Conv(
        sources,
        (output,),
        weight,
        for_output(deferred.bias),
        None if deferred.slope is None else for_output(deferred.slope),
        tuple(Addend(term.planes[index], term.gain, term.zoom > 1) for term in deferred.before),
        tuple(Addend(term.planes[index], term.gain) for term in deferred.after),
        phase,
        None if deferred.quanta is None else for_output(deferred.quanta, padding=1),
        deferred.stride,
        deferred.repeats_edges,
    )
