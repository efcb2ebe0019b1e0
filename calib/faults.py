"""Finds the layers whose INT8 rounding harms the picture most."""

import heapq
from collections.abc import Callable, Iterator, Sequence


def most_harmful_first(
    layers: Sequence[str], error: Callable[[Sequence[str]], float]
) -> Iterator[tuple[str, float]]:
    """Each layer with its own error. `error` runs the model with just those layers in INT8.

    Errors roughly add up, so halving the worst group finds a few layers among hundreds
    in a few dozen runs.
    """
    groups = [(0.0, tuple(layers))] if len(layers) > 1 else [(-error(layers), tuple(layers))]
    while groups:
        harm, group = heapq.heappop(groups)
        if len(group) == 1:
            yield group[0], -harm
            continue
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            heapq.heappush(groups, (-error(half), half))
