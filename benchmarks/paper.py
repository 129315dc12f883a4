"""The paper's 150 random Wiener systems: a table, and its figures 2 and 3."""

import argparse

import baselines
import jax
import matplotlib.pyplot as plt
import numpy as np
from common import RESULTS, report, timed, use_one_core

import jaxsysid as sid

EXPONENTS = (0.2, 0.4, 0.6, 0.8, 1.0)


def batches(systems):
    """Systems of one degree share a model. Yields it with their positions and data."""
    degrees = np.array([len(system.theta) for system in systems])
    for degree in np.unique(degrees):
        members = np.flatnonzero(degrees == degree)
        yield systems[members[0]].model, members, [systems[i].data for i in members]


def compile_all(systems, method):
    for model, _, data in batches(systems):
        sid.fit_many(model, data[:1], method, key=jax.random.key(0))


def fit_all(systems, method):
    """The estimates, and each system's share of its batch's time."""
    estimates, seconds = [None] * len(systems), np.zeros(len(systems))
    for model, members, data in batches(systems):
        batch, total = timed(sid.fit_many, model, data, method, key=jax.random.key(members[0]))
        for i, estimate in zip(members, batch, strict=True):
            estimates[i], seconds[i] = estimate, total / len(members)
    return estimates, seconds


def score(system, estimate):
    """FIT_g, FIT_f, and the share of the first ten taps inside their 95% bands."""
    if not estimate.ok:
        return -np.inf, -np.inf, 0.0
    band = jax.device_get(estimate.impulse_response())
    truth = system.taps * np.sign(system.taps @ band.value)
    covered = ((band.lower <= truth) & (truth <= band.upper))[1:11].mean()
    return *system.scores(band.value, lambda w: estimate.nonlinearity(w).value), covered


def evaluate(systems, method):
    """A row for each system: FIT_g, FIT_f, seconds and coverage."""
    estimates, seconds = fit_all(systems, method)
    fit_g, fit_f, covered = np.transpose(list(map(score, systems, estimates)))
    return np.column_stack([fit_g, fit_f, seconds, covered]), estimates


def figure_2(results):
    figure, panels = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
    for column, (axes, name, low) in enumerate(zip(panels, "gf", (0.5, -0.5), strict=True)):
        axes.boxplot([rows[:, column] for rows in results.values()], tick_labels=list(results))
        axes.set(ylabel=f"FIT$_{name}$", ylim=(low, 1.02))
        plt.setp(axes.get_xticklabels(), rotation=30, ha="right")
    figure.savefig(RESULTS / "figure_2.png", dpi=120)


def figure_3(sweep):
    fit_g, fit_f, seconds = np.transpose([np.median(rows[:, :3], axis=0) for rows in sweep])
    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    axes.plot(EXPONENTS, fit_g, "o-", label="FIT$_g$")
    axes.plot(EXPONENTS, fit_f, "o-", fillstyle="none", label="FIT$_f$")
    axes.set(xlabel="α", ylabel="median fit", ylim=(0, 1), title="W-SA with γ = 1/k$^α$")
    twin = axes.twinx()
    twin.plot(EXPONENTS, seconds, "k^--", label="time")
    twin.set(ylabel="seconds per system", ylim=(0, None))
    figure.legend(loc="lower left", bbox_to_anchor=(0.12, 0.14))
    figure.savefig(RESULTS / "figure_3.png", dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=150)
    parser.add_argument("--subset", type=int, default=30, help="systems for the slow methods")
    parser.add_argument("--seed", type=int, default=2018)
    parser.add_argument("--peer", help="a Python that has jax-sysid 1.1.0")
    options = parser.parse_args()
    use_one_core()
    jax.config.update("jax_enable_x64", True)
    systems = sid.systems.random_systems(options.systems, options.seed)
    few = systems[: options.subset]
    published = {
        "W-SA": (systems, sid.SAEM.as_published()),
        "W-MC": (few, sid.MCEM()),
        "W-MAP": (few, sid.MAP.as_published()),
    }
    print("Compiling", flush=True)
    compile_all(systems, sid.SAEM())
    with jax.enable_x64(False):
        compile_all(systems, sid.SAEM())
    baselines.numba_w_sa(systems[0], 0)

    print("Measuring", flush=True)
    rounds = []  # the headline rivals take turns, so that a slow spell of the machine hits them all
    for _ in range(3):
        double, estimates = evaluate(systems, sid.SAEM())
        with jax.enable_x64(False):
            single, _ = evaluate(systems, sid.SAEM())
        numba = [baselines.numba_w_sa(system, i) for i, system in enumerate(systems)]
        rounds.append((double, single, numba))
    double, single, numba = (np.median(runs, axis=0) for runs in zip(*rounds, strict=True))
    results = {"default": double, "default, float32": single, "W-SA, numba": numba[:, :3]}
    print(f"Speed over numba: {numba[:, 2].sum() / double[:, 2].sum():.1f}", flush=True)
    ours = [float(e.effective_sample_size) for e in estimates[: len(few)]]
    ours /= results["default"][: len(few), 2]
    pairs = zip(few, estimates, strict=False)
    plain = [baselines.prior_ellipse_rate(*pair, jax.random.key(0)) for pair in pairs]
    for name, job in published.items():
        jax.clear_caches()  # a process holds only so many programs
        compile_all(*job)
        results[name] = evaluate(*job)[0]
    results["least squares"] = np.array([baselines.least_squares(system) for system in systems])
    if options.peer:
        results["jax-sysid"] = np.array(baselines.jax_sysid(few, options.peer))

    def row(name, rows):
        fit_g, fit_f, seconds = rows.T[:3]
        fits = np.median(fit_g), np.percentile(fit_g, 10), np.median(fit_f)
        covered = f"{rows[:, 3].mean():.1%}" if rows.shape[1] > 3 else ""
        speed = numba[: len(rows), 2].mean() / seconds.mean()
        return name, len(rows), *fits, covered, f"{1e3 * seconds.mean():.1f}", f"{speed:.2f}"

    header = "Method", "Systems", "FIT_g", "10th percentile", "FIT_f", "Coverage", "ms", "Speed"
    rows = [row(*item) for item in results.items()]
    report("paper", header, [*rows, row("default, on the subset", results["default"][: len(few)])])
    facts = [
        ("FIT_f of least squares with w known", np.median([s.best_fit_f() for s in systems])),
        ("µs per slice step in numba", 1e6 * numba[:, 2].sum() / numba[:, 3].sum()),
        ("Effective draws a second: default, whole fit", f"{np.median(ours):.0f}"),
        ("Effective draws a second: prior ellipse", f"{np.median(plain):.1f}"),
        ("Their ratio", f"{np.median(ours / plain):.0f}"),
    ]
    report("paper_sampler", ("Quantity", "Value"), facts)
    figure_2(results)
    compile_all(few, sid.SAEM.as_published())
    figure_3([evaluate(few, sid.SAEM.as_published(exponent))[0] for exponent in EXPONENTS])


if __name__ == "__main__":
    main()
