"""Splitting, converting, and sampling non-links."""

import numpy as np
import pandas as pd
import pytest
import sparse
from numpy.testing import assert_allclose, assert_array_equal

from sktensor_neural.model_selection import sample_negatives, split_entries, to_table, to_tensor
from sktensor_neural.training.links import LinkSet, NonLinkSampler, hash_cells


def cells(X):
    return set(map(tuple, X.coords.T.tolist()))


def test_split_partitions_the_entries_and_keeps_zeros():
    dense = np.arange(60.0).reshape(5, 4, 3) % 3
    dense[0] = np.nan
    train, test = split_entries(dense, 12, random_state=0)
    assert (train.nnz, test.nnz, train.shape, test.shape) == (36, 12, dense.shape, dense.shape)
    assert len(cells(train) | cells(test)) == 48
    assert_array_equal(test.data, dense[tuple(test.coords)])
    assert test.astype(np.float32).nnz == 12
    assert cells(split_entries(dense, 12, random_state=0)[1]) == cells(test)
    assert cells(split_entries(dense, 12, random_state=1)[1]) != cells(test)


def test_table_and_tensor_round_trip(values):
    X = values[1]
    table, y = to_table(X)
    assert [len(table[name].cat.categories) for name in table] == list(X.shape)
    assert not table["mode_0"].astype(int).is_monotonic_increasing
    assert table.equals(to_table(X)[0])
    back, ids = to_tensor(table, y)
    assert_array_equal(back.coords, X.coords)
    assert_array_equal(back.data, X.data)
    assert_array_equal(ids[2], np.arange(16))


def test_to_table_of_links(links):
    X = links[1]
    assert to_table(X)[1] is None
    table, y = to_table(X, n_negatives=3)
    assert np.bincount(y).tolist() == [3 * X.nnz, X.nnz]
    assert_array_equal([tuple(row) in cells(X) for row in table.to_numpy()], y)


def test_to_tensor_never_sums_repeats():
    table = pd.DataFrame({"user": ["b", "a", "b"], "item": [5, 9, 5]})
    X, ids = to_tensor(table)
    assert X.todense().tolist() == [[0, 1], [1, 0]]
    assert [i.tolist() for i in ids] == [["a", "b"], [5, 9]]
    with pytest.raises(ValueError, match="Rows 0 and 2 are the same cell"):
        to_tensor(table, [1, 2, 3])


def test_a_shape_beyond_int64():
    X, _ = to_tensor(np.arange(10_000).repeat(5).reshape(-1, 5))
    assert split_entries(X, 0.5)[0].nnz == 5000
    assert sample_negatives(X).nnz == 10_000


@pytest.mark.parametrize("density", [0.01, 0.2])
def test_non_links_are_distinct_and_never_links(density):
    X = sparse.COO.from_numpy(np.random.default_rng(0).random((30, 20, 10)) < density)
    train, test = split_entries(X, 0.5, random_state=0)
    drawn = sample_negatives(test, 7, exclude=train, random_state=0)
    assert len(cells(drawn)) == drawn.nnz == 7 * test.nnz
    assert not cells(drawn) & cells(X)
    assert not drawn.data.any()


def test_other_modes_are_kept(bibliography):
    links = bibliography.frame
    drawn = sample_negatives(links, negative_modes="paper", random_state=0)
    assert drawn.merge(links).empty
    assert (
        drawn[["author", "venue"]].value_counts().to_dict()
        == links[["author", "venue"]].value_counts().to_dict()
    )


def test_sampling_ends_when_non_links_run_out():
    dense = np.ones((40, 30, 20))
    with pytest.raises(ValueError, match="no non-links"):
        sample_negatives(dense)
    dense[3, 4, 5] = dense[6, 7, 8] = np.nan
    for modes in (None, [2]):
        with pytest.warns(UserWarning, match="Found only 2 of"):
            drawn = sample_negatives(dense, negative_modes=modes, random_state=0)
        assert cells(drawn) == {(3, 4, 5), (6, 7, 8)}


def test_values_have_no_non_links(values):
    with pytest.raises(ValueError, match="other than ones"):
        to_table(values[0], n_negatives=1)


def test_the_sampler_follows_its_chances_and_its_counters():
    links = np.array([[0, 4]] * 30_000, np.int32)
    copies = np.array([1, 1, 2, 5, 1], np.int32)
    sampler = NonLinkSampler(LinkSet.of(links), [np.arange(4), np.array([4])], [0], copies=copies)
    drawn, found = sampler.draw(links, 2, seed=1)
    assert found.all()
    assert_array_equal(drawn[:, 0], links)
    assert_allclose(
        np.bincount(drawn[:, 1:, 0].ravel()) / 60_000, [0, 1 / 8, 2 / 8, 5 / 8], atol=0.01
    )
    assert_array_equal(sampler.draw(links[:9], 2, 1, np.arange(50, 59))[0], drawn[50:59])


def test_the_hash_that_saved_models_hold_is_splitmix64():
    # The first output of SplitMix64 from the seed 0, with the lowest bit set.
    assert hash_cells(np.array([[0]])).tolist() == [0xE220A8397B1DCDAF]


def test_a_table_is_split_whole_with_its_values():
    table = pd.DataFrame({"user": list("abcd"), "item": [1, 2, 1, 2], "stars": [0.5, 1, None, 4.5]})
    train, test = split_entries(table, 1, random_state=0)
    assert len(test) == 1
    pd.testing.assert_frame_equal(pd.concat([train, test]).sort_index(), table)
