"""
Classifying authors from their embeddings
=========================================

NeAT embeds authors from who wrote which paper at which venue, and a linear classifier reads their
research area from that. This uses DBLP if it is cached, and generated papers otherwise.
"""

# %%
# From a DataFrame to a tensor
# ----------------------------
# In a tensor the first column's entities are the samples, so cross-validation holds out authors.
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktensor_neural import NeATDecomposer, datasets
from sktensor_neural.inspection import FactorHeatmapDisplay
from sktensor_neural.model_selection import to_tensor

try:
    data = datasets.fetch_dblp_four_area(download_if_missing=False)
except FileNotFoundError:
    data = datasets.make_bibliography(500, 2000, random_state=0)
links = pd.DataFrame(data.data.coords.T, columns=data.mode_names)
area_of = pd.Series(data.target_names)[data.target].reset_index(drop=True)

X, ids = to_tensor(links)
areas = area_of[ids[0]].to_numpy()

# %%
# Two settings
# ------------
# *Transductive*: the decomposition sees every author's links, though no label. *Inductive*: it is
# fitted on the training authors, and folds the others in, whose papers it may never have seen.
folds = StratifiedKFold(shuffle=True, random_state=0)
neat = NeATDecomposer(random_state=0).fit(X)
classifier = [StandardScaler(), LogisticRegression(max_iter=1000)]
settings = {
    "commonest area": (DummyClassifier(), neat.factors_[0]),
    "counting venues": (LogisticRegression(max_iter=1000), X.sum(axis=1).todense()),
    "NeAT, transductive": (make_pipeline(*classifier), neat.factors_[0]),
    "NeAT, inductive": (make_pipeline(NeATDecomposer(random_state=0), *classifier), X),
}
scores = pd.Series(
    {
        name: cross_val_score(model, features, areas, cv=folds, scoring="f1_micro").mean()
        for name, (model, features) in settings.items()
    }
)
print(scores.round(3).to_string())

# %%
# Venues give the area away, so counting them is hard to beat. The heatmap shows what the classifier
# works from.
_, (left, right) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[1, 2], layout="constrained")
left.bar_label(left.barh(scores.index, scores), fmt="%.3f", padding=-36, color="white")
left.set(xlabel="Five-fold Micro-F1", xlim=(0, 1))
left.invert_yaxis()
FactorHeatmapDisplay.from_estimator(neat, areas, ax=right).ax_.set_ylabel("Authors")
plt.show()
