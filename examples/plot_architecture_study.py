"""
Rank, width, depth and dropout
==============================

The NeAT paper varies the number of components, the networks' width and depth, and dropout. This
repeats that study in small, on generated papers. The score is the filtered mean reciprocal rank of
held-out authors, as AUC against random cells hardly separates the settings.
"""

# %%
# Three searches
# --------------
import matplotlib.pyplot as plt
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from sktensor_neural import NeATDecomposer, datasets
from sktensor_neural.inspection import SearchHeatmapDisplay
from sktensor_neural.metrics import make_ranking_scorer

links = datasets.make_bibliography(200, 1000, random_state=0).frame
neat = NeATDecomposer(
    rank=16,
    negative_modes=["author"],
    batch_size=256,
    early_stopping=False,
    max_iter=30,
    random_state=0,
)
studies = {
    "Rank and dropout": {"rank": [2, 8, 32], "dropout": [0.0, 0.3, 0.8]},
    "Rank and width": {"rank": [2, 8, 32], "hidden_layer_sizes": [2, 8, 32]},
    "Depth and hidden dropout": {
        "hidden_layer_sizes": [(8,), (8, 8), (8, 8, 8)],
        "hidden_dropout": [0.0, 0.3],
    },
}
scorer = make_ranking_scorer("mrr", mode="author", exclude=links)
split = ShuffleSplit(1, test_size=0.2, random_state=0)
searches = {
    title: GridSearchCV(neat, grid, scoring=scorer, cv=split, refit=False).fit(links)
    for title, grid in studies.items()
}

# %%
# Each cell is one fit on one split, so small differences are noise.
_, axes = plt.subplots(1, 3, figsize=(15, 4), layout="constrained")
for ax, (title, search) in zip(axes, searches.items(), strict=True):
    print(f"{title}: {search.best_params_}, MRR {search.best_score_:.3f}")
    SearchHeatmapDisplay.from_search(search, *studies[title], ax=ax)
    ax.set_title(title)
plt.show()
