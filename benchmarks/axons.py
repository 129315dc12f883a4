"""The coupled axons: the paper's figures 3 to 7, and the default fit from many starts."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from common import RESULTS, report, timed, use_one_core

import jaxsysid as sid
from jaxsysid.systems import axons

COUPLING, DT, RATE = 0.001, 0.04, 4e-10
CRITERIA = {
    "mean square": sid.criteria.Squared(),
    "mean square − log P": sid.criteria.Renyi(1.0),
    "mean square + P, as printed": sid.criteria.Renyi.as_printed(1.0),
}


def paper():
    data, histories, rows = sid.Data(None, axons(COUPLING)(250), DT), {}, []
    for name, criterion in CRITERIA.items():
        histories[name] = sid.fit(axons(0.0), data, sid.IterativeLearning(criterion, RATE)).history
        g = histories[name].parameters["g"]
        rows.append((name, f"{g[-1]:.9f}", np.argmax(np.abs(g / COUPLING - 1) < 1e-6)))
    report("axons_paper", ("Criterion", "g12", "Iterations to 1e-6, relative"), rows)
    draw(data, histories)


def draw(data, histories):
    figure, axes = plt.subplot_mosaic("333444;556677", figsize=(12, 6.5), layout="constrained")
    time, corrected = DT * np.arange(250), histories["mean square − log P"]
    axes["3"].plot(time, axons(COUPLING, summed=False)(250), label=["axon 1", "axon 2"])
    axes["4"].plot(time, data.y, label="V₁ + V₂")
    for d in (0, 5, 10, 20, 40):
        axes["6"].plot(time, corrected.errors[d], label=f"iteration {d}")
    for name, history in histories.items():
        axes["5"].plot(history.criterion[:80], label=name)
        axes["7"].plot(history.parameters["g"][:80], label=name)
    labels = {
        "3": ("The two axons", "ms", "mV"),
        "4": ("The measured potential", "ms", "mV"),
        "5": ("The criterion", "iteration", ""),
        "6": ("The errors", "ms", "mV"),
        "7": ("The coupling", "iteration", "g12"),
    }
    for number, (title, x, y) in labels.items():
        axes[number].set(title=f"Figure {number}. {title}", xlabel=x, ylabel=y)
        axes[number].legend(frameon=False)
    figure.savefig(RESULTS / "axons.png", dpi=80)


def starts():
    rng, rows = np.random.default_rng(2020), []
    three = COUPLING * np.array([[0, 1, 0.5], [1, 0, 2], [0.5, 2, 0]])
    for currents, truth in (
        ((0.04, 0.03), COUPLING),
        ((0.1, 0.08), COUPLING),
        ((0.1, 0.08, 0.12), three),
    ):
        clean = axons(truth, currents)(5000)
        data, misses, seconds = sid.Data(None, clean + rng.normal(size=5000), DT), [], []
        for start in np.linspace(0, 0.005, 20):
            estimate, took = timed(sid.fit, axons(start * np.sign(truth), currents), data)
            misses.append(
                np.abs(
                    estimate.model.values["g"] / np.where(truth, truth, 1) - np.sign(truth)
                ).max()
            )
            seconds.append(took)
        voltage = np.asarray(axons(truth, currents, summed=False)(5000))[:, 0]
        spikes = np.sum((voltage[1:] > 0) & (voltage[:-1] <= 0))
        good, times = (
            np.sum(np.array(misses) < 0.02),
            (f"{seconds[0]:.0f}", f"{np.median(seconds):.1f}"),
        )
        rows.append((str(currents), spikes, f"{good} of 20", f"{max(misses):.2%}", *times))
    header = "Currents", "Spikes", "Within 2%", "Worst error", "First fit, s", "Compiled, s"
    report("axons_starts", header, rows)


if __name__ == "__main__":
    use_one_core()
    jax.config.update("jax_enable_x64", True)
    paper()
    starts()
