"""An estimate in words."""

import jax
import numpy as np

from jaxsysid.band import Band
from jaxsysid.estimate import Estimate
from jaxsysid.models.fir import FIR
from jaxsysid.scores import correlation_time, fit_score
from jaxsysid.status import Status

FEW_DRAWS = 20
CORRELATED = 3  # errors worth one independent error


def describe(estimate: Estimate) -> str:
    if np.ndim(estimate.status):
        return f"{estimate.status.size} estimates of {estimate.model}, {estimate.ok.sum()} ok"
    title = f"{estimate.model}, fitted by {estimate.method}"
    if not estimate.ok:
        return f"{title}\n  Failed: {Status(int(estimate.status)).message}."
    y = np.concatenate([e.y for e in estimate.data])[counted(estimate)]
    simulated = np.concatenate([band.value for band in free_runs(estimate)])[counted(estimate)]
    rows = {"status": "ok", "data": _data(estimate)} | _responses(estimate)
    rows["noise"] = f"standard deviation {estimate.model.noise.std:.3g}"
    score = float(fit_score(y, simulated))
    rows["free-run fit"] = f"{score:.3f} on the fitted data (1 is perfect, 0 is the mean)"
    if estimate.sampled:
        effective, total = estimate.effective_sample_size, estimate.draws[..., 0].size
        rows["effective draws"] = f"{effective:.0f} of {total}, for the worst coefficient"
    lines = [title] + [f"  {name:<16} {text}" for name, text in rows.items()]
    return "\n".join(lines + [f"  Note: {note}" for note in _notes(estimate, y - simulated, score)])


def free_runs(estimate: Estimate, noise: bool = False) -> list[Band]:
    """Each experiment, simulated from its input alone."""
    return [jax.device_get(estimate.simulate(e.u, e.past, noise=noise)) for e in estimate.data]


def counted(estimate: Estimate) -> np.ndarray:
    """Which samples of all the experiments the fit relied on."""
    weights = np.concatenate(estimate.weights)
    return weights > weights.max() / 2


def _data(estimate: Estimate) -> str:
    first, count = estimate.data[0], len(estimate.data)
    samples = sum(len(e.y) for e in estimate.data)
    missing = sum(int(np.isnan(e.y).sum()) for e in estimate.data)
    text = f"{first.names[0]} → {first.names[1]}, {samples} samples"
    text += f" in {count} experiments" if count > 1 else ""
    text += f" ({missing} missing)" if missing else ""
    return f"{text}, dt = {first.dt:g}"


def _responses(estimate: Estimate) -> dict[str, str]:
    rows: dict[str, str] = {}
    for i, block in enumerate(estimate.model.blocks):
        if isinstance(block, FIR):
            taps = np.abs(np.asarray(block.taps, float))
            start, end = np.searchsorted(np.cumsum(taps**2) / (taps @ taps), [0.005, 0.995])
            text = f"99% of its energy in lags {start} to {end}, largest at lag {taps.argmax()}"
            rows["response" + (f" {i}" if rows else "")] = text
    return rows


def _notes(estimate: Estimate, errors: np.ndarray, score: float) -> list[str]:
    notes, time = [], correlation_time(errors)
    # The model could explain this share of the variance of pure noise.
    by_chance = min(2 * float(estimate.freedom) * time / len(errors), 0.5)
    if 1 - (1 - score) ** 2 < max(by_chance, 0.01):
        notes.append("the input explains nothing of the output, as far as this model can find.")
    elif time > CORRELATED and score < 0.99:
        notes.append(
            f"the errors are correlated over about {time:.0f} samples. The bands assume "
            "independent errors, so they are too narrow."
        )
    for number, (e, weights) in enumerate(zip(estimate.data, estimate.weights, strict=True)):
        if len(rows := np.flatnonzero(np.isfinite(e.y) & (np.asarray(weights) == 0))):
            listed = ", ".join(map(str, rows[:10])) + (", ..." if len(rows) > 10 else "")
            which = f" of experiment {number}" if len(estimate.data) > 1 else ""
            notes.append(f"gross errors were left out, at rows {listed}{which}, counting from 0.")
    if estimate.cut_off:
        notes.append("the response may be longer than this record can show, or a model can hold.")
    if estimate.sampled and estimate.effective_sample_size < FEW_DRAWS:
        notes.append(
            "the chains mixed slowly, so the bands are rough, and the model may not suit the "
            "data. Check it on fresh data, and try SAEM(draws=1000)."
        )
    return notes
