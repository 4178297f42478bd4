"""Other people's code for synth.py, each in an environment of its own. Each prints JSON.

Usage: python synth_rival.py aim REAL.csv EPSILON DELTA COPY.csv
       python synth_rival.py classify TEST.csv TARGET TRAIN.csv...
       python synth_rival.py mbi MARGINALS.json ROWS COPY.csv
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np


def aim(source, epsilon, delta, output):
    """dpmm's, cut down to a 1 MB model, 30 rounds and 250 iterations."""
    import pandas as pd
    from dpmm.models.aim import AIMGM

    real, start = pd.read_csv(source), time.process_time()
    small = {"rounds": 30, "n_iters": 250, "max_model_size": 1}
    model = AIMGM(float(epsilon), float(delta), compress=False, n_jobs=1, **small)
    model.set_domain((real.max() + 1).to_dict())
    model.fit(real)
    model.generate(len(real))[real.columns].to_csv(output, index=False)
    return spent(start)


def classify(test, target, *sources):
    """For each source, the area under the ROC curve of boosted trees that are trained on it."""
    import pandas as pd
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    held, areas = pd.read_csv(test), []
    features = [name for name in held if name != target]
    for rows in map(pd.read_csv, sources):
        trees = HistGradientBoostingClassifier(max_depth=4, random_state=0)
        trees.fit(rows[features], rows[target])
        areas.append(roc_auc_score(held[target], trees.predict_proba(held[features])[:, 1]))
    return areas


def mbi(source, rows, output):
    """One fit at its defaults."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import mbi

    given, start = json.loads(Path(source).read_text()), time.process_time()
    domain = mbi.Domain.fromdict(given["sizes"])
    measured = [
        mbi.LinearMeasurement(np.array(y), names, sd) for names, y, sd in given["marginals"]
    ]
    model = jax.block_until_ready(mbi.estimation.MirrorDescent().estimate(domain, measured))
    cost, drawn = spent(start), model.synthetic_data(int(rows)).to_dict()
    table = np.column_stack([drawn[name] for name in given["sizes"]])
    np.savetxt(output, table, "%d", ",", header=",".join(given["sizes"]), comments="")
    return cost


def spent(start):
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": time.process_time() - start, "mb": memory}


if __name__ == "__main__":
    print(json.dumps({"aim": aim, "classify": classify, "mbi": mbi}[sys.argv[1]](*sys.argv[2:])))
