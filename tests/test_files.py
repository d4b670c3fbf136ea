import pytest

from distlesion.files import atomic, read_csv, write_csv

FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", "\t=1", "'=1"]
PLAIN = ["-1", "+1.5", "-abc_1", "'quoted", "a,b\n", "é", ""]


@pytest.mark.parametrize("text", FORMULAS + PLAIN)
def test_text_comes_back_as_it_was_and_never_runs(tmp_path, text):
    path = tmp_path / "table.csv"
    write_csv(path, [text, "x"], [[text, "1"]])
    assert read_csv(path) == [{text: text, "x": "1"}]
    assert path.read_text().lstrip('"').startswith(f"'{text}") == (text in FORMULAS)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path) as partial:
        partial.write_text("half")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
