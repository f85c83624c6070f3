"""LIBSVM files keep each feature in the same column at fitting and prediction."""

import sys

import pytest

from logitkit.errors import DataError, UnavailableError
from logitkit.tables.read import is_libsvm, read_libsvm


def test_the_suffix_tells_the_format():
    assert is_libsvm("a.SVM")
    assert is_libsvm("a.libsvm.gz")
    assert not is_libsvm("svm.csv")


def test_a_file_without_index_zero_is_not_shifted(save):
    features, labels = read_libsvm(save("1 0:5 2:6\n-1 1:7\n", "train.svm"))
    assert features.toarray().tolist() == [[5, 0, 6], [0, 7, 0]]
    assert labels.tolist() == [1, -1]
    for text in ("1 1:7\n", "1 1:7 9:1\n"):
        assert read_libsvm(save(text, "new.svm"), columns=3)[0].toarray().tolist() == [[0, 7, 0]]


@pytest.mark.parametrize("text", ["", "y,x\n1,2\n", "1 2000000000:1\n", f"1 {10**20}:1\n"])
def test_a_bad_file_is_named(text, save):
    with pytest.raises(DataError, match=r"bad\.svm"):
        read_libsvm(save(text, "bad.svm"))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(UnavailableError, match=r"logitkit\[sklearn\]"):
        read_libsvm("a.svm")
