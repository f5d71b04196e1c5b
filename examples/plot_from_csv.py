"""
From two CSV files to a saved recommender
=========================================

Predict ratings, recommend titles to a new user, read the components, then save and reload. This
reads MovieLens's ``ratings.csv`` and ``movies.csv`` if cached, and otherwise writes small ones.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktensor_neural import CPDecomposer, datasets, inspection, io
from sktensor_neural.model_selection import split_entries

scratch = tempfile.TemporaryDirectory()
folder = datasets.get_data_home() / "movielens-latest-small"
if not (folder / "movies.csv").exists():
    folder, rng = Path(scratch.name), np.random.default_rng(0)
    kinds = np.array(["Action", "Children", "Drama", "Horror"])[np.arange(200) % 4]
    names = [f"{kind} film {i}" for i, kind in enumerate(kinds)]
    pd.DataFrame({"movieId": range(200), "title": names, "genres": kinds}).to_csv(
        folder / "movies.csv"
    )
    user, movie = np.nonzero(rng.random((300, 200)) < 0.2)
    stars = 3.5 + rng.normal(0, 0.7, (300, 4))[user, movie % 4] + rng.normal(0, 0.5, len(user))
    pd.DataFrame({"userId": user, "movieId": movie, "rating": stars}).to_csv(folder / "ratings.csv")

# %%
# Predict ratings
# ---------------
ratings = pd.read_csv(folder / "ratings.csv")
movies = pd.read_csv(folder / "movies.csv", index_col="movieId")
modes = ["userId", "movieId"]
train, test = split_entries(ratings, test_size=0.1, random_state=0)
model = CPDecomposer(rank=4, random_state=0).fit(train[modes], train["rating"])

user_means = test["userId"].map(train.groupby("userId")["rating"].mean())
errors = {
    name: np.sqrt(np.mean((guess - test["rating"]) ** 2))
    for name, guess in {"each user's mean": user_means, "CP": model.predict(test[modes])}.items()
}
print("RMSE:", pd.Series(errors).round(3).to_dict())

# %%
# Recommend titles to a new user
# ------------------------------
# This one loves children's films, and hates horror.
popular = movies.loc[ratings["movieId"].value_counts().index, "genres"]
loved, hated = (popular.index[popular.str.contains(genre)][:8] for genre in ("Children", "Horror"))
newcomer = pd.DataFrame({"userId": -1, "movieId": [*loved, *hated], "rating": [5] * 8 + [1] * 8})
model = model.fold_in(newcomer[modes], newcomer["rating"], mode="userId")
top = model.top_k([-1], mode="movieId", k=8, exclude=newcomer).join(movies, on="id")
print(top[["title", "score"]].round(2).to_string(index=False))

# %%
# Read the components by title
# ----------------------------
listed = inspection.top_entities(model, "movieId", n=4, names=movies["title"])
print(listed[["component", "name"]].to_string(index=False))
first_genre = movies["genres"].str.split("|").str[0]
common = first_genre.where(first_genre.isin(first_genre.value_counts().index[:7]), "Other")
inspection.LabelShareDisplay.from_estimator(model, common, mode="movieId")
plt.show()

# %%
# Save and reload
# ---------------
io.save(model, path := Path(scratch.name, "movies.sktn"))
same = (io.load(path).predict(test[modes]) == model.predict(test[modes])).all()
print(f"{path.stat().st_size / 1e6:.1f} MB; the same predictions: {same}")
scratch.cleanup()
