"""How fast a device has been working, and so when it would get to another batch."""

import math

_NEWS = 0.25  # the latest batch's share in the estimate
_DOUBT = 0.995  # each time that an idle device is asked: it may have cooled, or been freed


class Pace:
    def __init__(self) -> None:
        self._seconds_a_pixel, self._trust = math.inf, 0.0

    def measured(self, seconds: float, pixels: int) -> None:
        news = max(_NEWS, 1 - self._trust)
        old = self._seconds_a_pixel if news < 1 else 0
        self._seconds_a_pixel, self._trust = (1 - news) * old + news * seconds / pixels, 1.0

    def forecast(self, in_flight: list[int], pixels: int) -> tuple[float, int]:
        """The seconds until it would be halfway through, then its backlog, which breaks ties.

        By the end instead, a slow device would never have its next batch waiting.
        """
        if not in_flight:
            self._trust *= _DOUBT
            return self._trust and self._trust * pixels / 2 * self._seconds_a_pixel, 0
        waiting = sum(in_flight) - in_flight[0] / 2  # on average, the oldest is half done
        return (waiting + pixels / 2) * self._seconds_a_pixel, sum(in_flight)
