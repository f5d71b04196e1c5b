"""
Link prediction
===============

Predict who writes which paper, tune the model, and classify authors from their embeddings.

The data are generated, so this runs offline.
"""

import time

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktensor_neural import CPDecomposer, NeATDecomposer
from sktensor_neural.datasets import make_bibliography
from sktensor_neural.model_selection import sample_negatives, split_entries, to_table

papers = make_bibliography(random_state=0)
X = papers.data
train, test = split_entries(X, test_size=0.1, random_state=0)
print(f"(author, paper, venue) tensor of shape {X.shape}, with {X.nnz:,} links")

print("\nHeld-out links against non-links, ROC AUC (the first run also compiles the kernels)")
non_links = sample_negatives(test, exclude=train, random_state=0)
cells = np.concatenate([test.coords.T, non_links.coords.T])
is_link = np.repeat([1, 0], [test.nnz, non_links.nnz])
seen_pairs = set(map(tuple, train.coords[1:].T))
lookup = [(paper, venue) in seen_pairs for _, paper, venue in cells]
print(f"  {'(paper, venue) lookup':24}{roc_auc_score(is_link, lookup):.3f}")
for model in (CPDecomposer(random_state=0), NeATDecomposer(random_state=0)):
    start = time.perf_counter()
    model.fit(train)
    seconds = time.perf_counter() - start
    auc = roc_auc_score(is_link, model.decision_function(cells))
    print(f"  {type(model).__name__:24}{auc:.3f}  fitted in {seconds:.1f} s")

search = GridSearchCV(NeATDecomposer(random_state=0), {"rank": [2, 8, 32]}, cv=3)
search.fit(*to_table(train))
print(f"\nGridSearchCV chose {search.best_params_}, with held-out AUC {search.score(test):.3f}")

print("\nResearch area of held-out authors, accuracy")
print(f"  {'commonest area':24}{np.bincount(papers.target).max() / len(papers.target):.3f}")
venue_counts = X.sum(axis=1).todense()
counting = cross_val_score(LogisticRegression(), venue_counts, papers.target, cv=3)
print(f"  {'counting venues':24}{counting.mean():.3f}")
pipeline = make_pipeline(NeATDecomposer(random_state=0), StandardScaler(), LogisticRegression())
print(f"  {'NeAT, folded in':24}{cross_val_score(pipeline, X, papers.target, cv=3).mean():.3f}")
