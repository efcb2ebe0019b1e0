"""The one sentence that says which model to use."""

from rs_bench.quality.inputs import RESAMPLERS
from rs_bench.quality.scores import Assessment

_LEAST_GAIN = 0.2  # dB over the better resampler: less cannot be seen
_TIE = 0.05  # dB, within which the model that was named first is taken
_MOST_STRIPE, _MOST_SHIFT = 4.0, 0.5  # in levels


def verdict(assessments: dict[str, Assessment], *, is_deep: bool = False) -> str:
    """The sentence, by the field score. Deep imagery meets no codec, so it goes by clean inputs."""
    scores = {
        name: next(iter(each.gains.values())).mean if is_deep else each.field_score
        for name, each in assessments.items()
    }
    plain = max(RESAMPLERS, key=lambda name: scores[name])
    gains = {name: scores[name] - scores[plain] for name in scores if name not in RESAMPLERS}
    faults = {name: _fault(assessments[name], assessments[plain]) for name in gains}
    usable = [name for name in gains if gains[name] >= _LEAST_GAIN and not faults[name]]
    most = max(gains[name] for name in usable or gains)
    best = next(name for name in usable or gains if gains[name] >= most - _TIE)
    gain = f"{abs(gains[best]):.2f} dB {'better' if gains[best] >= 0 else 'worse'} than {plain}"
    gain += " on clean inputs" * is_deep
    if usable:
        return f"Use {best}: on this imagery it is {gain}."
    gain = "only " * (0 <= gains[best] < _LEAST_GAIN) + gain
    but = f", but {faults[best]}" if gains[best] >= _LEAST_GAIN else ""
    return f"No model is worth using here, so keep {plain}: the best, {best}, is {gain}{but}."


def _fault(model: Assessment, plain: Assessment) -> str:
    if model.invented_stripe > _MOST_STRIPE:
        return f"it draws stripes {model.invented_stripe:.0f} levels deep into plain ground"
    if model.shift > plain.shift + _MOST_SHIFT:
        return f"it moves local means by {model.shift:.1f} levels"
    return ""
