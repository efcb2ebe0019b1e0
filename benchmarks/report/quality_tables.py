"""Quality scores as tables of text."""

from rs_bench.quality.scores import Assessment, Gain, Scores
from rs_bench.report.tables import Table, figure


def of_quality(scores: Scores) -> list[Table]:
    noun = ("sample" if scores.assessments else "picture") + "s" * (scores.pictures != 1)
    source = f"{scores.pictures} {noun} from {scores.data}"
    rows = [
        {"": name} | {measure: f"{v:.{4 if v < 10 else 2}f}" for measure, v in row.items()}
        for name, row in scores.rows.items()
    ]
    if not scores.assessments:
        return [Table(source, rows)]
    found = scores.assessments.items()
    by_band = [
        {"": f"{band}: {name}"}
        | {
            f"{kind} dB": "" if name == "bicubic" else _gain(gain)
            for kind, gain in each.bands[band].gains.items()
        }
        | {"error, in the data's units": figure(each.bands[band].rmse)}
        for band in scores.assessments["bicubic"].bands
        for name, each in found
    ]
    some = f"SSIM, FSIM, UIQ and LBP are of {scores.compared_pictures} of the samples."
    return [
        Table(
            f"Gain over bicubic, on {source}", [_summary(*pair) for pair in found], [scores.verdict]
        ),
        Table("Band by band", by_band),
        Table("The papers' measures", rows, [some] * (scores.compared_pictures < scores.pictures)),
    ]


def _summary(name: str, each: Assessment) -> dict[str, str]:
    gains = {"field score dB": f"{each.field_score:+.2f}"}
    gains |= {f"{kind} dB": _gain(gain) for kind, gain in each.gains.items()}
    return {
        "": name,
        **(dict.fromkeys(gains, "") if name == "bicubic" else gains),
        "NDVI error": "" if each.ndvi_error is None else f"{each.ndvi_error:.4f}",
        "shift, levels": f"{each.shift:.2f}",
        "invented stripe, levels": f"{each.invented_stripe:.1f}",
    }


def _gain(gain: Gain) -> str:
    spread = f" ({gain.low:+.1f} to {gain.high:+.1f})" * (gain.low < gain.high)
    return f"{gain.mean:+.2f}{spread}"
