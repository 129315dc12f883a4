"""The summary of any estimate."""

import numpy as np

from jaxsysid.estimates.base import Estimate, mixing
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.residuals import correlation_time, tested
from jaxsysid.status import Status
from jaxsysid.summary import blocks, grey
from jaxsysid.summary.comparison import Comparison
from jaxsysid.summary.layout import MOST_LISTED, Summary, listed

FEW_DRAWS = 20
HIGH_RHAT = 1.3


def summaries(estimate: Estimate) -> list[Summary]:
    """One for each output that has a model of its own."""
    if np.ndim(estimate.status):
        return [Summary(f"{estimate.status.size} estimates, {estimate.ok.sum()} ok", [], [])]
    if (status := Status(int(estimate.status))) != Status.OK:
        return [Summary(title(estimate), [("failed", status.message)], [])]
    return [_summary(own) for _, own in estimate.prefixed()]


def title(estimate: Estimate) -> str:
    return f"{estimate.model}, fitted by {estimate.method}"


def _summary(estimate: Estimate) -> Summary:
    comparison, names = Comparison.of(estimate), estimate.data[0].labels[1]
    y, counted, errors = comparison.y, comparison.counted, comparison.errors
    measured = np.flatnonzero(counted.any(axis=1))
    kept = [errors[k, counted[k]] for k in measured]
    spreads = [y[k, counted[k]].std() for k in measured]
    pairs = zip(kept, spreads, strict=True)
    scores = [float(1 - np.sqrt(np.mean(e**2)) / spread) for e, spread in pairs if spread] or [0.0]
    time = correlation_time(np.concatenate([e / (e.std() or 1) for e in kept]))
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
        rows += grey.rows(estimate, kept)
        notes += grey.notes(estimate, min(scores), time)
    chains = _chains(estimate)
    kind, fits = "one-step" if estimate.filtered else "free-run", [f"{s:.3f}" for s in scores]
    rows += chains.rows
    rows.append((f"{kind} fit", f"{listed(fits)} on the fitted data (1 is perfect, 0 is the mean)"))
    tests = [tested(errors[k], comparison.u) for k in measured[:MOST_LISTED]]
    for k, own in zip(measured, tests, strict=False):
        rows.append(("residuals", f"{names[k]}: " * (len(names) > 1) + str(own)))
    facts = {"fit_on_fitted_data": min(scores), "tests": tests[0], **chains.facts}
    return Summary(title(estimate), rows, notes + chains.notes + _gross_errors(estimate), facts)


def _chains(estimate: Estimate) -> Summary:
    if not getattr(estimate, "sampled", False):
        return Summary("", [], [])
    if getattr(estimate, "linearised", False):
        text = "linearised about the mode, since the chains would mix too slowly"
        return Summary("", [("bands", text)], [])
    effective, rhat = map(float, mixing(estimate.walks))
    text = f"{effective:.0f} effective draws and R-hat {rhat:.2f}, for the worst unknown"
    slow = (
        "the chains mixed slowly, so the bands are rough, and the model may not suit the data. "
        "Check it on fresh data, and try SAEM(draws=1000) or --draws 1000."
    )
    notes = [slow] * (effective < FEW_DRAWS or rhat > HIGH_RHAT)
    return Summary("", [("chains", text)], notes, {"effective_draws": effective, "rhat": rhat})


def _data(estimate: Estimate) -> str:
    first, count = estimate.data[0], len(estimate.data)
    samples = sum(len(e.y) for e in estimate.data)
    missing = sum(int(np.isnan(e.y).sum()) for e in estimate.data)
    inputs, outputs = map(listed, first.labels)
    text = f"{inputs or 'no input'} → {outputs}, {samples} samples"
    text += f" in {count} experiments" if count > 1 else ""
    text += f" ({missing} missing)" if missing else ""
    return f"{text}, dt = {first.dt:g} {dict(first.units).get('time', '')}".rstrip()


def _gross_errors(estimate: Estimate) -> list[str]:
    notes = []
    for number, (e, weights) in enumerate(zip(estimate.data, estimate.weights, strict=True)):
        left_out = np.isfinite(e.y) & (np.asarray(weights) == 0)
        if rows := np.unique(np.nonzero(left_out)[0]).tolist():
            where = listed(rows) + f" of experiment {number}" * (len(estimate.data) > 1)
            notes.append(f"gross errors were left out, at rows {where}, counting from 0.")
    return notes
