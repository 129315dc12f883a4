"""The summary of any estimate."""

import numpy as np

from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.estimates.outputs import OutputsEstimate
from jaxsysid.scores import correlation_time, fit_score
from jaxsysid.status import Status
from jaxsysid.summary import blocks, grey
from jaxsysid.summary.comparison import Comparison, listed

FEW_DRAWS = 20


def describe(estimate: Estimate) -> str:
    if np.ndim(estimate.status):
        return f"{estimate.status.size} estimates, {estimate.ok.sum()} ok"
    title = f"{estimate.model}, fitted by {estimate.method}"
    if not estimate.ok:
        return f"{title}\n  Failed: {Status(int(estimate.status)).message}."
    if isinstance(estimate, OutputsEstimate):
        return "\n".join(map(describe, estimate.outputs))
    y, counted, predicted, _ = Comparison.of(estimate)
    outputs = [(a[on], b[on]) for a, b, on in zip(y, predicted.value, counted, strict=True)]
    scores = [float(fit_score(a, b)) for a, b in outputs if len(a) and np.ptp(a)] or [0.0]
    errors = [(a - b).astype(float) for a, b in outputs if len(a)]
    time = correlation_time(np.concatenate([e / (e.std() or 1) for e in errors]))
    rows, notes = [("status", "ok"), ("data", _data(estimate))], []
    # The model could explain this share of the variance of pure noise.
    by_chance = min(2 * float(estimate.freedom) * time / counted.sum(), 0.5)
    if idle := 1 - (1 - max(scores)) ** 2 < max(by_chance, 0.01):
        cause = "input" if estimate.data[0].u.size else "free run"
        notes.append(f"the {cause} explains nothing of the output, as far as this model can find.")
    if isinstance(estimate, BlockEstimate):
        rows += blocks.rows(estimate)
        notes += blocks.notes(estimate, 1 if idle or scores[0] >= 0.99 else time)
    elif isinstance(estimate, GreyEstimate):
        rows += grey.rows(estimate, errors)
        notes += grey.notes(estimate, min(scores), time)
    if isinstance(estimate, BlockEstimate) and estimate.sampled and estimate.linearised:
        rows.append(("bands", "linearised about the mode, since the chains would mix too slowly"))
    elif isinstance(estimate, BlockEstimate | GreyEstimate) and estimate.sampled:
        effective = estimate.effective_sample_size
        rows.append(("effective draws", f"{effective:.0f}, for the worst unknown"))
        if effective < FEW_DRAWS:
            notes.append(
                "the chains mixed slowly, so the bands are rough, and the model may not suit the "
                "data. Check it on fresh data, and try SAEM(draws=1000)."
            )
    kind, fits = "one-step" if estimate.filtered else "free-run", [f"{s:.3f}" for s in scores]
    rows.append((f"{kind} fit", f"{listed(fits)} on the fitted data (1 is perfect, 0 is the mean)"))
    lines = [title] + [f"  {name:<16} {text}" for name, text in rows]
    return "\n".join(lines + [f"  Note: {note}" for note in notes + _gross_errors(estimate)])


def _data(estimate: Estimate) -> str:
    first, count = estimate.data[0], len(estimate.data)
    samples = sum(len(e.y) for e in estimate.data)
    missing = sum(int(np.isnan(e.y).sum()) for e in estimate.data)
    inputs, outputs = map(listed, first.labels)
    text = f"{inputs or 'no input'} → {outputs}, {samples} samples"
    text += f" in {count} experiments" if count > 1 else ""
    text += f" ({missing} missing)" if missing else ""
    return f"{text}, dt = {first.dt:g}"


def _gross_errors(estimate: Estimate) -> list[str]:
    notes = []
    for number, (e, weights) in enumerate(zip(estimate.data, estimate.weights, strict=True)):
        left_out = np.isfinite(e.y) & (np.asarray(weights) == 0)
        if rows := np.unique(np.nonzero(left_out)[0]).tolist():
            where = listed(rows) + f" of experiment {number}" * (len(estimate.data) > 1)
            notes.append(f"gross errors were left out, at rows {where}, counting from 0.")
    return notes
