"""
Recommending
============

Rank one mode for each query, and measure the ranks beside popularity. This suggests movies for a
user and a day if MovieLens is cached, and otherwise authors for a generated paper and venue.
"""

# %%
# Make links compete
# ------------------
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktensor_neural import NeATDecomposer, datasets, metrics
from sktensor_neural.inspection import LearningCurveDisplay
from sktensor_neural.model_selection import split_entries

try:
    data, asker, item = datasets.fetch_movielens(download_if_missing=False), "user", "movie"
    links = data.frame[data.mode_names].assign(
        movie=lambda frame: frame["movie"].astype("category")
    )
except FileNotFoundError:
    links, asker, item = (
        datasets.make_bibliography(500, 2000, random_state=0).frame,
        "paper",
        "author",
    )
train, test = split_entries(links, test_size=0.1, random_state=0)

model = NeATDecomposer(
    loss="softmax",
    negative_modes=[item],
    n_negatives=8,
    hidden_layer_sizes=16,
    dropout=0.4,
    learning_rate=0.005,
    random_state=0,
).fit(train)

# %%
# Suggest what is not known yet
# -----------------------------
known = train[[asker, item]]
print(model.top_k(test.drop(columns=item)[:2], item, k=3, exclude=known))

# %%
# Measure
# -------
# The baseline has a row of scores for each asker, and a column for each item.
ids = {name: pd.Index(links[name].unique()) for name in (asker, item)}
seen, held_out = np.zeros((2, len(ids[asker]), len(ids[item])), bool)
for matrix, part in ((seen, train), (held_out, test)):
    matrix[tuple(ids[name].get_indexer(part[name]) for name in ids)] = True
popularity = np.broadcast_to(seen.sum(axis=0), seen.shape)
baseline = metrics.ranking_metrics_from_scores(popularity, held_out, exclude=seen)
mrr = metrics.mean_reciprocal_rank(model, test, mode=item, exclude=known)
print(f"MRR: popularity {baseline['mrr']:.3f}, NeAT {mrr:.3f}")

_, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
ks = [1, 3, 10, 30, 100]
hits = [metrics.hits_at_k(model, test, mode=item, exclude=known, k=k) for k in ks]
rival = [metrics.ranking_metrics_from_scores(popularity, held_out, exclude=seen, k=k) for k in ks]
left.semilogx(ks, hits, "o-", label="NeAT")
left.semilogx(ks, [scores["hits"] for scores in rival], "o-", label="Popularity")
left.set(xlabel="k", ylabel="Hits@k")
left.legend()
LearningCurveDisplay.from_estimator(model, ax=right)
plt.show()
