"""The graders. scikit-learn fits each; what it learnt is kept as plain arrays, so nothing is pickled."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cropsweep.job import Grader

Arrays = dict[str, np.ndarray]

_SVM_C = [2.0**power for power in range(-1, 10, 2)]
_SVM_GAMMA = [2.0**power for power in range(-7, 2, 2)]
_GRID_FOLDS = 3
_MOST_GRID_ROWS = 2000
# Of a standardised feature. A grade whose plants all have a count of 0 would otherwise rule out a count of 1.
_LEAST_VARIANCE = 0.01
_SCORERS = {
    "macro_f1": "f1_macro",
    "macro_precision": "precision_macro",
    "macro_recall": "recall_macro",
    "mcc": "matthews_corrcoef",
    "mae": "neg_mean_absolute_error",
    "weighted_kappa": "neg_mean_squared_error",
}


@dataclass(frozen=True)
class Training:
    features: np.ndarray  # (plants, features), standardised
    labels: np.ndarray  # every grade occurs
    groups: np.ndarray
    seed: int


@dataclass(frozen=True)
class Method:
    description: str
    options: tuple[str, ...]  # its own keys of the job's `grader` section
    space: dict[str, object]  # what a search tries unless the job gives a space
    fit: Callable[[Grader, Training], Arrays]
    logits: Callable[[Arrays, np.ndarray], np.ndarray]


def _fit_bayes(grader: Grader, data: Training) -> Arrays:
    from sklearn.naive_bayes import GaussianNB

    model = GaussianNB(var_smoothing=0).fit(data.features, data.labels)
    return {"means": model.theta_, "variances": model.var_ + _LEAST_VARIANCE, "priors": model.class_prior_}


def _bayes_logits(arrays: Arrays, features: np.ndarray) -> np.ndarray:
    distances = (features[:, None] - arrays["means"]) ** 2 / arrays["variances"]
    return np.log(arrays["priors"]) - (distances + np.log(arrays["variances"])).sum(2) / 2


def _fit_knn(grader: Grader, data: Training) -> Arrays:
    return {"points": data.features, "labels": data.labels, "k": np.array([min(grader.k, len(data.labels))])}


def _knn_logits(arrays: Arrays, features: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    # Counts often tie. A stable order settles a tie alike for one plant and for many.
    nearest = [cdist([row], arrays["points"])[0].argsort(kind="stable")[: arrays["k"][0]] for row in features]
    votes = np.eye(arrays["labels"].max() + 1)[arrays["labels"][np.array(nearest)]].sum(1)
    return np.log(votes + 0.1)


def _fit_svm(grader: Grader, data: Training) -> Arrays:
    from sklearn.svm import SVC

    settings = _search_grid(grader, data)
    model = SVC(**settings).fit(data.features, data.labels)
    # scikit-learn packs the weights of each pair of grades, and turns their sign if there is only one pair.
    owners, sign = data.labels[model.support_], -1 if len(model.classes_) == 2 else 1
    weights = [
        np.where(owners == a, model.dual_coef_[b - 1], 0) + np.where(owners == b, model.dual_coef_[a], 0)
        for a, b in combinations(range(len(model.classes_)), 2)
    ]
    return {
        "points": model.support_vectors_,
        "weights": sign * np.array(weights),
        "biases": sign * model.intercept_,
        "pairs": np.array(list(combinations(range(len(model.classes_)), 2))),
        "c": np.array([settings["C"]]),
        "gamma": np.array([settings["gamma"]]),
    }


def _search_grid(grader: Grader, data: Training) -> dict[str, float]:
    """By cross-validation over the training groups, which leaves validation data to compare the graders."""
    from sklearn.model_selection import GridSearchCV, GroupKFold
    from sklearn.svm import SVC

    grid = {"C": [grader.c] if grader.c else _SVM_C, "gamma": [grader.gamma] if grader.gamma else _SVM_GAMMA}
    rows = np.random.default_rng(0).permutation(len(data.labels))[:_MOST_GRID_ROWS]
    features, labels, groups = data.features[rows], data.labels[rows], data.groups[rows]
    count = min(_GRID_FOLDS, len(np.unique(groups)))
    folds = GroupKFold(count).split(features, labels, groups) if count > 1 else []
    usable = [(train, held) for train, held in folds if len(np.unique(labels[train])) > 1]
    if not usable or (grader.c and grader.gamma):
        return {key: values[len(values) // 2] for key, values in grid.items()}
    search = GridSearchCV(SVC(), grid, scoring=_SCORERS.get(grader.metric), cv=usable, refit=False)
    with warnings.catch_warnings(action="ignore"):  # of grades that a fold lacks
        return search.fit(features, labels).best_params_


def _svm_logits(arrays: Arrays, features: np.ndarray) -> np.ndarray:
    """Each grade's wins against the others, with the margins to break ties: scikit-learn's `ovr` shape."""
    from scipy.spatial.distance import cdist

    kernel = np.exp(-arrays["gamma"] * cdist(features, arrays["points"], "sqeuclidean"))
    margins = kernel @ arrays["weights"].T + arrays["biases"]
    first, second = np.eye(arrays["pairs"].max() + 1)[arrays["pairs"].T]
    summed = margins @ (first - second)
    return (margins >= 0) @ first + (margins < 0) @ second + summed / (3 * (np.abs(summed) + 1))


def _fit_network(grader: Grader, data: Training) -> Arrays:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(
        tuple(grader.hidden),
        activation="tanh",
        solver="sgd",
        batch_size=min(32, len(data.labels)),
        learning_rate_init=grader.lr,
        momentum=grader.momentum,
        nesterovs_momentum=False,
        max_iter=grader.epochs,
        n_iter_no_change=30,
        random_state=data.seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(data.features, data.labels)
    layers = enumerate(zip(model.coefs_, model.intercepts_, strict=True))
    return {f"layer{number}": np.vstack(layer) for number, layer in layers}


def _network_logits(arrays: Arrays, features: np.ndarray) -> np.ndarray:
    for number in range(len(arrays)):
        layer = arrays[f"layer{number}"]
        features = (np.tanh(features) if number else features) @ layer[:-1] + layer[-1]
    # Two grades have one output: the odds of the second.
    return features if features.shape[1] > 1 else np.hstack([np.zeros_like(features), features])


METHODS = {
    "naive-bayes": Method("Gaussian naive Bayes", (), {}, _fit_bayes, _bayes_logits),
    "knn": Method("k nearest neighbours", ("k",), {"k": {"int": [1, 15]}}, _fit_knn, _knn_logits),
    "svm": Method("an RBF support vector machine", ("c", "gamma"), {}, _fit_svm, _svm_logits),
    "bp": Method(
        "a back-propagation network",
        ("hidden", "lr", "momentum", "epochs"),
        {"lr": {"log": [1e-3, 0.1]}, "epochs": [50, 150, 500]},
        _fit_network,
        _network_logits,
    ),
}
