"""
Discovering patterns
====================

The components of NeAT and CP stay separate, so each can be read alone. This lists the authors that
raise each one, and checks them against research areas that the models never saw. It uses DBLP if it
is cached, and generated papers otherwise.
"""

# %%
# Fit a few components
# --------------------
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktensor_neural import CPDecomposer, NeATDecomposer, datasets, inspection

try:
    data = datasets.fetch_dblp_four_area(download_if_missing=False)
except FileNotFoundError:
    data = datasets.make_bibliography(random_state=0)
links = pd.DataFrame(data.data.coords.T, columns=data.mode_names)
names, areas = pd.Series(data.names[0]), pd.Series(np.array(data.target_names)[data.target])

model = NeATDecomposer(
    rank=8,
    loss="softmax",
    negative_modes=["author"],
    hidden_layer_sizes=8,
    dropout=0.5,
    learning_rate=0.008,
    early_stopping=False,
    max_iter=40,
    random_state=0,
).fit(links)

# %%
# Read them
# ---------
summary = inspection.component_importance(model).round(2)
top = inspection.top_entities(model, "author", n=3, weighting="idf", names=names)
summary["authors"] = top.groupby("component")["name"].agg(", ".join)
print(summary.to_string())

first = top["id"][0]
print(inspection.nearest_neighbors(model, "author", first, k=3, names=names).to_string())

# %%
# A component can hold a pattern at each end. Its surface shows which authors go with which venues.
_, axes = plt.subplots(1, 3, figsize=(16, 4), layout="constrained")
shares = inspection.LabelShareDisplay.from_estimator(model, areas, ax=axes[0]).shares
inspection.LabelShareDisplay.from_estimator(model, areas, opposite=True, ax=axes[1])
inspection.InteractionDisplay.from_estimator(model, summary.index[0], modes=(0, 2), ax=axes[2])
for ax, title in zip(axes, ["Main end", "Opposite end", "Most important component"], strict=True):
    ax.set_title(title)

# %%
# A non-negative component has only one end, so each group needs a component of its own.
cp = CPDecomposer(rank=8, non_negative=True, random_state=0).fit(links)
inspection.LabelShareDisplay.from_estimator(cp, areas)
plt.show()
