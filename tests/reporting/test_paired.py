import pytest

from distlesion.reporting.paired import paired_difference

LABELS = ["mel"] * 40 + ["nv"] * 160
GROUPS = [str(n // 2) for n in range(200)]


def test_a_difference_is_after_less_before_and_narrower_than_either_score():
    before = ["mel"] * 20 + ["scc"] * 20 + ["nv"] * 80 + ["mel"] * 80
    after = ["mel"] * 22 + ["nv"] * 18 + before[40:]
    found = paired_difference(before, after, LABELS, GROUPS)
    balanced = found["balanced_accuracy"]
    assert [own["value"] for own in balanced.values()] == pytest.approx([0.5, 0.525, 0.025])
    assert found["accuracy"]["difference"]["value"] == pytest.approx(0.01)
    widths = {name: own["high"] - own["low"] for name, own in balanced.items()}
    assert widths["difference"] < 0.8 * min(widths["before"], widths["after"])


def test_rows_of_one_class_have_only_an_accuracy():
    found = paired_difference(["nv"] * 40, ["mel"] * 40, LABELS[:40], GROUPS[:40])
    assert found["balanced_accuracy"] == {"before": None, "after": None, "difference": None}
    assert found["accuracy"]["difference"]["value"] == 1
