import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from cropsweep.datasets import pack as pack_module
from cropsweep.datasets.pack import Pack, draft_pack, pack_path, write_pack
from cropsweep.datasets.samples import Shape
from cropsweep.errors import InputError

LESION = Shape(
    "病斑",
    (0.1, 0.2, 0.3, 0.4),
    [np.array([[0.1, 0.2], [0.3, 0.2], [0.3, 0.4]], np.float32), np.eye(4, 2, dtype=np.float32)],
)
CROWD = Shape("mite", (0, 0, 1, 1), rle={"size": [4, 4], "counts": "52203"}, crowd=True)


def test_rows_of_mixed_size_and_depth_come_back_as_aligned_views(tmp_path, monkeypatch):
    monkeypatch.setattr(pack_module, "BATCH_BYTES", 500)
    random = np.random.default_rng(0)
    images = [
        random.integers(np.iinfo(kind).max, size=(5, 3 + row, 3), dtype=kind)
        for row, kind in enumerate([np.uint8, np.uint16] * 8)
    ]
    write_pack(tmp_path / "pack", ((pixels, []) for pixels in images))
    allocated = pa.total_allocated_bytes()
    pack = Pack(tmp_path / "pack")
    assert len(pack) == 16
    for row, expected in zip(np.arange(16), images, strict=True):
        pixels = pack.pixels(row)
        assert pixels.dtype == expected.dtype and np.array_equal(pixels, expected)
        assert pixels.flags.aligned and np.shares_memory(pixels, pack.pixels(row))
    assert pa.total_allocated_bytes() == allocated
    with pytest.raises(IndexError):
        pack.pixels(16)
    assert len(pickle.dumps(pack)) < 500


def test_shapes_come_back(tmp_path):
    pixels = np.zeros((4, 4, 3), np.uint8)
    write_pack(tmp_path / "pack", [(pixels, [CROWD]), (pixels, []), (pixels, [CROWD, LESION])])
    pack = Pack(tmp_path / "pack")
    crowd, lesion = pack.shapes(2)
    assert (crowd, pack.shapes(1)) == (CROWD, [])
    assert (lesion.label, lesion.box, lesion.rle, lesion.crowd) == (LESION.label, LESION.box, None, False)
    assert [p.tolist() for p in lesion.polygons] == [p.tolist() for p in LESION.polygons]


def test_the_name_follows_content_shapes_and_size():
    moved = Shape(LESION.label, LESION.box, [polygon / 2 for polygon in LESION.polygons])
    rows = [[("a", [])], [("b", [])], [("a", [LESION])], [("a", [moved])], [("a", []), ("a", [])]]
    names = {pack_path(contents, *size) for contents in rows for size in [(8, 16), (16, 8)]}
    assert len(names) == 10
    assert pack_path(rows[2], 8, 16) in names


def test_writing_holds_one_batch_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(pack_module, "BATCH_BYTES", 1 << 18)
    write_pack(tmp_path / "warm", [(np.zeros((1, 1, 3), np.uint8), [])])
    tracemalloc.start()
    write_pack(tmp_path / "pack", ((np.zeros((128, 128, 3), np.uint8), []) for _ in range(400)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "pack").stat().st_size / 10


def test_an_interrupted_pack_leaves_no_file(tmp_path):
    def rows():
        yield np.zeros((4, 4, 3), np.uint8), []
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_pack(tmp_path / "pack", rows())
    assert not list(tmp_path.iterdir())


def test_a_damaged_or_foreign_pack_is_explained(tmp_path, monkeypatch):
    write_pack(tmp_path / "pack", [(np.zeros((4, 4, 3), np.uint8), [])])
    (tmp_path / "cut").write_bytes((tmp_path / "pack").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        Pack(tmp_path / "cut")
    monkeypatch.setattr(pack_module, "FORMAT", 0)
    with pytest.raises(InputError, match="another version"):
        Pack(tmp_path / "pack")


def test_a_killed_runs_draft_is_removed_and_a_live_one_kept(private_cache):
    abandoned = private_cache / "packs/.draft-killed"
    abandoned.mkdir(parents=True)
    (abandoned / ".pack.part").write_bytes(b"half")
    with draft_pack() as live:
        assert not abandoned.exists()
        write_pack(live, [(np.zeros((4, 4, 3), np.uint8), [])])
        with draft_pack():
            assert live.is_file()
    assert not list((private_cache / "packs").iterdir())
