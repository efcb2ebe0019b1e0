"""Keeps time running forwards when a sender restarts its clock, with all tracks still in step."""

from fractions import Fraction

_LEAST_JUMP_BACK, _LEAST_JUMP_AHEAD = Fraction(1, 2), 10  # seconds


class Timeline:
    def __init__(self, interval: Fraction, *, live: bool) -> None:
        self.offset = Fraction(0)
        self._interval, self._live = interval, live
        self._latest: dict[int, Fraction] = {}  # by track, since the last jump
        self._end: tuple[Fraction, float] | None = None  # the furthest time, and when it came
        self._broken = False

    def reconnected(self) -> None:
        self._broken = True

    def place(self, track: int, time: Fraction, now: float) -> Fraction:
        """`time` is a packet's decoding time at the source. Gives the offset to add to it."""
        if self._end:
            end, then = self._end
            silence = Fraction(now - then).limit_denominator(1000) if self._live else 0
            moved = time + self.offset
            back = moved < self._latest.get(track, moved) - _LEAST_JUMP_BACK
            ahead = self._live and moved > end + silence + _LEAST_JUMP_AHEAD
            if self._broken or back or ahead:
                self.offset = end + max(silence, self._interval) - time
                self._latest.clear()
        moved, self._broken = time + self.offset, False
        self._latest[track] = moved
        self._end = max(moved, self._end[0]) if self._end else moved, now
        return self.offset
