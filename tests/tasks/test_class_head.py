"""The kernel ridge head, on made-up features."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from pointel.data.folds import assign_folds
from pointel.models.base import FeatureGroup
from pointel.models.kernel_head import KernelHead
from pointel.tasks import ridge
from pointel.tasks.class_head import ClassHeadSolver
from pointel.tasks.frozen import Examples

GROUPS = [FeatureGroup("telling", 20), FeatureGroup("noise", 20)]


def blobs(count, apart=0.5, seed=0):
    random, classes = torch.Generator().manual_seed(seed), torch.arange(count) % 3
    means = F.pad(torch.randn(3, 20, generator=random) * apart, (0, 20))
    return means[classes] + torch.randn(count, 40, generator=random) + 9, classes


def fitted(features, classes, groups=None, unlabelled=None):
    rows = torch.arange(len(classes))
    groups = rows if groups is None else groups
    pool = features[:0] if unlabelled is None else unlabelled
    examples = Examples(rows.numpy(), features, groups, features[:0], rows[:0], pool)
    solver = ClassHeadSolver(KernelHead(GROUPS, 3), examples, classes, torch.ones(3))
    return solver.head, solver.fit(assign_folds(classes.numpy(), groups.numpy(), 5))


def accuracy(logits, classes):
    return float((logits.argmax(1) == classes).float().mean())


@pytest.mark.parametrize("size", [1, 3])
def test_leave_one_out_equals_refitting_without_the_group(size):
    features, classes = blobs(18)
    ridge.fit_whitening(head := KernelHead(GROUPS, 3), features, features[:0])
    kernels, rows, targets = (
        ridge.Kernels(head, features),
        torch.arange(18),
        F.one_hot(classes) - 0.3,
    )
    tuning = ridge.Tuning(torch.tensor([0.7, 0.3]), 0.1)
    found = ridge.LeaveOneOut(kernels.by_group(rows), targets, rows // size, None).predictions(
        tuning
    )
    held, rest = rows[:size], rows[size:]
    _, coefficients = kernels.solve(rest, targets[rest], torch.full((len(rest),), 0.1), tuning.mix)
    expected = kernels.mixed(held, rest, tuning.mix) @ coefficients
    torch.testing.assert_close(found[:size], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("count", "tolerance"), [(60, 0.15), (450, 0.04)])
def test_it_is_calibrated_and_knows_its_accuracy(count, tolerance):
    features, classes = blobs(count + 3000)
    head, held_out = fitted(features[:count], classes[:count])
    logits = head(features[count:])
    right = accuracy(logits, classes[count:])
    assert 0.6 < right < 0.97 and head.mix[0] > head.mix[1]
    assert abs(logits.softmax(1).amax(1).mean() - right) < tolerance
    assert abs(accuracy(held_out, classes[:count]) - right) < tolerance


def test_copies_in_a_group_do_not_flatter_the_estimate():
    features, classes = blobs(45, apart=0)
    twice = features.repeat(2, 1), classes.repeat(2)
    assert accuracy(fitted(*twice)[1], twice[1]) > 0.75
    assert accuracy(fitted(*twice, groups=torch.arange(45).repeat(2))[1], twice[1]) < 0.55


def test_unlabelled_shapes_help():
    gains = []
    for seed in range(3):
        features, classes = blobs(309, apart=0.8, seed=seed)
        heads = [fitted(features[:9], classes[:9], unlabelled=u)[0] for u in (None, features[9:])]
        gains.append(np.diff([accuracy(head(features[9:]), classes[9:]) for head in heads]))
    assert np.mean(gains) > 0.03


def test_many_labels_keep_a_bounded_support(monkeypatch):
    features, classes = blobs(1300)
    exact = accuracy(fitted(features[:300], classes[:300])[0](features[300:]), classes[300:])
    monkeypatch.setattr(ridge, "MOST_SUPPORT", 100)
    monkeypatch.setattr(ridge, "_MOST_KEPT", 100)
    head, _ = fitted(features[:300], classes[:300])
    assert len(head.support) == 100
    assert accuracy(head(features[300:]), classes[300:]) > exact - 0.04


def test_identical_features_and_single_labels_stay_finite():
    for count in 3, 9:
        head, _ = fitted(torch.ones(count, 40), torch.arange(count) % 3)
        assert head(torch.randn(2, 40)).isfinite().all()


def test_folds_keep_groups_whole_and_classes_spread():
    labels = np.repeat([0, 1, 2, 3], [10, 10, 1, 3])
    groups = np.r_[np.arange(20) // 2, 20, 21, 21, 21]
    folds = assign_folds(labels, groups, 5)
    assert (folds[20:] == -1).all() and (folds[:20:2] == folds[1:20:2]).all()
    assert np.bincount(folds[:10]).tolist() == np.bincount(folds[10:20]).tolist() == [2] * 5
