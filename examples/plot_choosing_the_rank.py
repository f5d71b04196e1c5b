"""
Choosing CP's rank
==================

Two tests that need no ground truth: how well held-out entries are predicted, and whether restarts
find the same components. The tensor has rank 4.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV

from sktensor_neural import CPDecomposer
from sktensor_neural.datasets import make_low_rank_tensor
from sktensor_neural.inspection import factor_match
from sktensor_neural.model_selection import to_table

X = make_low_rank_tensor((30, 25, 20), 4000, 4, noise=0.3, random_state=0).data
ranks = np.arange(1, 9)

# %%
# By default spare components fade, so too high a rank costs little. Without the ridge they fit the
# noise, and both tests show where the signal ends.
model = CPDecomposer(alpha=0, fit_bias=False, early_stopping=False, init="random", random_state=0)
search = GridSearchCV(model, {"rank": ranks}).fit(*to_table(X))

stability = []
for rank in ranks:
    first, *others = (
        CPDecomposer(**model.get_params() | {"rank": rank, "random_state": seed}).fit(X)
        for seed in range(6)
    )
    stability.append([factor_match(first, other).score for other in others])
stable_rank = ranks[np.median(stability, axis=1) > 0.99].max()
print(f"best held-out rank: {search.best_params_['rank']}, highest stable rank: {stable_rank}")

# %%
# Predicting the mean would score 0 on the left.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.plot(ranks, search.cv_results_["mean_test_score"], "o-")
left.set(xlabel="rank", ylabel="held-out R²")
right.plot(ranks, stability, "o", color="C0", alpha=0.4)
right.set(xlabel="rank", ylabel="factor match with the first start")
plt.show()
