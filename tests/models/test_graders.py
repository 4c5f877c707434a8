"""The stored arrays give scikit-learn's own answers."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.cross_decomposition import PLSRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from cropsweep.job import Grader
from cropsweep.models.graders import METHODS, Training
from cropsweep.tasks.grade import _weigh, contributions


def fitted(grader, grades):
    random = np.random.default_rng(grades)
    labels = random.permutation(np.arange(150) % grades)
    features = random.normal(size=(150, 4)) + random.normal(size=(grades, 4))[labels]
    features = (features - features[:90].mean(0)) / features[:90].std(0)
    method = METHODS[grader.name]
    arrays = method.fit(grader, Training(features[:90], labels[:90], np.arange(90) // 3, seed=1))
    return arrays, method.logits(arrays, features[90:]), (features[:90], labels[:90]), features[90:]


@pytest.mark.parametrize("grades", [2, 4])
class TestAgainstScikitLearn:
    def test_naive_bayes(self, grades):
        _, logits, training, new = fitted(Grader(name="naive-bayes"), grades)
        expected = GaussianNB(var_smoothing=0.01).fit(*training).predict_proba(new)
        np.testing.assert_allclose(softmax(logits, 1), expected, atol=1e-9)

    def test_knn(self, grades):
        _, logits, training, new = fitted(Grader(name="knn"), grades)
        np.testing.assert_array_equal(logits.argmax(1), KNeighborsClassifier(3).fit(*training).predict(new))

    def test_svm(self, grades):
        arrays, logits, training, new = fitted(Grader(name="svm", c=2), grades)
        model = SVC(C=2, gamma=arrays["gamma"][0], break_ties=True).fit(*training)
        np.testing.assert_array_equal(logits.argmax(1), model.predict(new))

    @pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
    def test_network(self, grades):
        _, logits, training, new = fitted(Grader(name="bp", epochs=20), grades)
        settings = {
            "learning_rate_init": 0.01,
            "nesterovs_momentum": False,
            "max_iter": 20,
            "random_state": 1,
        }
        model = MLPClassifier((30, 14), "tanh", solver="sgd", batch_size=32, **settings).fit(*training)
        np.testing.assert_allclose(softmax(logits, 1), model.predict_proba(new), atol=1e-9)


def test_uncorrelated_features_contribute_their_squared_weights():
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 4))
    features = np.linalg.qr(features - features.mean(0))[0]  # uncorrelated, so one component is all there is
    target = (features @ [3, -2, 1, 0] + random.normal(0, 0.01, 200))[:, None]
    expected = PLSRegression(1).fit(features, target).x_weights_[:, 0] ** 2
    np.testing.assert_allclose(contributions(features, target), expected, atol=1e-6)
    np.testing.assert_allclose(expected, np.array([9, 4, 1, 0]) / 14, atol=0.01)


@pytest.mark.parametrize("ordered", [True, False])
def test_selection_keeps_what_tells_the_grade(ordered):
    random, labels = np.random.default_rng(1), np.arange(600) % 3
    columns = {
        "telling": random.normal(-labels, 0.5),
        "noise": random.normal(size=600),
        "constant": np.ones(600),
    }
    telling, noise, constant = _weigh(columns, "thermal", labels, ordered, 0.03)
    assert (telling.kept, noise.kept, constant.kept) == (True, False, False)
    expected = np.corrcoef(columns["telling"], labels)[0, 1]
    assert telling.correlation == pytest.approx(expected if ordered else -expected, abs=0.01)
    assert telling.contribution + noise.contribution == pytest.approx(1)
