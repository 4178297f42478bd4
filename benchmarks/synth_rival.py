"""dpmm's AIM, cut down to a 1 MB model, 30 rounds and 250 iterations, in its own environment.

Usage: python synth_rival.py REAL.csv EPSILON DELTA COPY.csv
"""

import json
import resource
import sys
import time

import pandas as pd
from dpmm.models.aim import AIMGM

source, epsilon, delta, output = sys.argv[1:]
real, start = pd.read_csv(source), time.process_time()
model = AIMGM(
    float(epsilon), float(delta), rounds=30, n_iters=250, max_model_size=1, compress=False, n_jobs=1
)
model.set_domain((real.max() + 1).to_dict())
model.fit(real)
model.generate(len(real))[real.columns].to_csv(output, index=False)
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"seconds": time.process_time() - start, "mb": memory}))
