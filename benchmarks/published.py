"""`SAEM.as_published()` against the same algorithm written plainly on blackjax, in turn."""

import baselines
import jax
import numpy as np
import paper
from common import report, use_one_core

import jaxsysid as sid


def main():
    use_one_core()
    jax.config.update("jax_enable_x64", True)
    systems, method = sid.systems.random_systems(30, 2018), sid.SAEM.as_published()
    paper.compile_all(systems, method)
    turns = [
        (paper.evaluate([system], method)[0][0, :3], baselines.plain_w_sa(system, i))
        for i, system in enumerate(systems)
    ]
    ours, plain = np.transpose(turns, (1, 0, 2))
    rows = [
        (
            name,
            *np.median(own[:, :2], 0),
            f"{1e3 * own[:, 2].mean():.0f}",
            plain[:, 2].sum() / own[:, 2].sum(),
        )
        for name, own in (("as_published()", ours), ("Plain blackjax", plain))
    ]
    report("published", ("W-SA", "FIT_g", "FIT_f", "ms", "Speed"), rows)


if __name__ == "__main__":
    main()
