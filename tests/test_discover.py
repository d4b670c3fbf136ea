import subprocess
import sys

from distlesion.data.discover import find_images


def test_finds_images_in_any_case_and_skips_hidden_and_system_files(tmp_path):
    wanted = ["a.JPG", "b.jpeg", "c.Png", "d/e.TIFF", "d/f.bmp", "d/naevus é 1.webp"]
    for name in [*wanted, "._a.JPG", ".git/x.jpg", "__MACOSX/a.jpg", "Thumbs.db", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images([tmp_path, tmp_path / "a.JPG"]) == [tmp_path / name for name in wanted]


def test_a_named_file_is_returned_even_if_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_images(["gone.txt"]) == [tmp_path / "gone.txt"]


def test_follows_links_but_not_in_circles(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/1.jpg").touch()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/images").symlink_to(tmp_path / "store")
    (tmp_path / "store/back").symlink_to(tmp_path / "data")
    assert find_images([tmp_path / "data"]) == [tmp_path / "data/images/1.jpg"]


def test_imports_nothing_heavy():
    code = "import sys, distlesion.data.discover, distlesion.data.settings; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "torch", "ray", "numpy"} & set(modules.split())
