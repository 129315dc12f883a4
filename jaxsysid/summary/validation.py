"""What a summary says of a validation."""

from typing import TYPE_CHECKING

from jaxsysid.residuals import SIGNIFICANT
from jaxsysid.summary.layout import Summary

if TYPE_CHECKING:
    from jaxsysid.validation import Score, Validation

CLEARLY = 0.9  # of the other's error


def summarised(validation: "Validation") -> Summary:
    where = "held-out data" if validation.held_out else "data that were fitted, and not held out"
    rows, notes, several = [], [], len(validation.scores) > 1
    for score in validation.scores:
        rival = "" if score.linear_fit is None else f"; best linear model {score.linear_fit:.3f}"
        rows += [
            ("output", f"{score.name}, {score.samples} samples"),
            ("free-run fit", f"{score.fit:.3f}{' held out' * validation.held_out}{rival}"),
            ("error", f"{score.rmse:.4g}, root mean square"),
            (f"{100 * validation.level:g}% band", f"holds {score.covered:.0%} of the measurements"),
            ("residuals", str(score.tests)),
        ]
        notes += [f"for {score.name}, " * several + n for n in _notes(score, validation.level)]
    if validation.skipped:
        notes.append(f"{validation.skipped} opening samples set the state, and are not scored.")
    return Summary(f"Validation on {where}{validation.remark}", rows, notes + validation.beyond[:1])


def _notes(score: "Score", level: float) -> list[str]:
    found = []
    if score.fit < 0.05:
        found.append("the free run is no better than the mean of these data.")
    elif score.linear_fit is not None and 1 - score.linear_fit < CLEARLY * (1 - score.fit):
        found.append("a linear model does better here.")
    if score.tests.unrelated is not None and score.tests.unrelated < SIGNIFICANT:
        found.append("the errors follow the input, so the model misses some of its effect.")
    if 1 - score.covered > 2.5 * (1 - level) + 2 / score.samples:
        found.append("the band is too narrow for these data.")
    if score.wild:
        found.append(f"measurements far outside the fitted range are not scored: {score.wild}.")
    return found
