import os
import zipfile

import pytest

from cropsweep.datasets import sources
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.sources import local_source
from cropsweep.errors import InputError
from cropsweep.images import list_files
from cropsweep.job import Data
from cropsweep.storage import Location


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return str(path)


def labels(source):
    return {sample.image: sample.label for sample in read_source(Data(source=source)).samples}


def times(folder):
    return {name: (folder / name).stat()[1:] for name in list_files(folder)}


def test_a_zip_loses_its_wrapper_and_junk(tmp_path):
    names = ["set/rust/1.jpg", "set\\healthy\\叶.jpg", "set/.DS_Store", "__MACOSX/set/rust/._1.jpg"]
    source = zipped(tmp_path / "a.ZIP", dict.fromkeys(names, "x"))
    assert labels(source) == {"healthy/叶.jpg": "healthy", "rust/1.jpg": "rust"}


def test_a_zip_of_one_class_keeps_the_class(tmp_path):
    assert labels(zipped(tmp_path / "a.zip", {"rust/1.jpg": "x"})) == {"rust/1.jpg": "rust"}


def test_names_without_the_utf8_flag_stay_readable_or_distinct(tmp_path):
    path = tmp_path / "a.zip"
    zipped(path, {"QQQ/1.jpg": "x", "WW/1.jpg": "x", "ZZ/1.jpg": "x"})
    content = path.read_bytes().replace(b"QQQ/", "叶/".encode())
    path.write_bytes(content.replace(b"WW/", "叶/".encode("gbk")).replace(b"ZZ/", "锈/".encode("gbk")))
    classes = read_source(Data(source=str(path))).classes
    assert len(classes) == 3
    assert "叶" in classes


def test_a_zip_is_unpacked_again_only_when_it_changes(tmp_path):
    source = zipped(tmp_path / "a.zip", {"a/1.jpg": "x", "b/2.jpg": "x"})
    folder = local_source(source)
    os.utime(folder / "a/1.jpg", (1, 1))
    assert (local_source(source) / "a/1.jpg").stat().st_mtime == 1
    zipped(tmp_path / "a.zip", {"a/1.jpg": "x", "c/30.jpg": "x"})
    assert list_files(local_source(source)) == ["a/1.jpg", "c/30.jpg"]
    assert list_files(tmp_path) == ["a.zip"]


@pytest.mark.parametrize("name", ["../escaped.jpg", "a/../../escaped.jpg", "..\\escaped.jpg"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, private_cache, name):
    with pytest.raises(InputError, match="outside the archive"):
        local_source(zipped(tmp_path / "a.zip", {"a/1.jpg": "x", name: "x"}))
    assert not list(private_cache.rglob("*.jpg"))


def test_absolute_names_and_links_stay_inside(tmp_path):
    link = zipfile.ZipInfo("link.jpg")
    link.external_attr = 0o120777 << 16
    members = {f"{tmp_path}/b/1.jpg": "x", "a/1.jpg": "x", link: str(tmp_path)}
    folder = local_source(zipped(tmp_path / "a.zip", members))
    assert len(list_files(folder)) == 2
    assert list_files(tmp_path) == ["a.zip"]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_FILES", 1, "limits"), ("MAX_BYTES", 1000, "limits"), ("_EXPANSION_EXEMPT_BYTES", 0, "200-fold")],
)
def test_limits_are_checked_before_unpacking(tmp_path, private_cache, monkeypatch, limit, value, message):
    monkeypatch.setattr(sources, limit, value)
    with pytest.raises(InputError, match=message):
        local_source(zipped(tmp_path / "a.zip", {"a/1.jpg": bytes(10**6), "b/1.jpg": "x"}))
    assert not list(private_cache.rglob("*.jpg"))


def test_unusable_sources_are_explained(tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    (tmp_path / "set.tar.gz").touch()
    (tmp_path / "leaves").mkdir()
    zipped(tmp_path / "nested.zip", {"inner.zip": "x"})
    for name, message in {
        "cut.zip": "cannot be unpacked",
        "set.tar.gz": "Unpack it",
        "nested.zip": "archives inside",
        "leafs": "Did you mean 'leaves'",
        "leaves": "holds no images",
    }.items():
        with pytest.raises(InputError, match=message):
            labels(str(tmp_path / name))


def test_s3_is_mirrored_once_and_follows_changes(s3_bucket, tmp_path, monkeypatch):
    bucket = Location(s3_bucket)
    expected = {"NA/a.jpg?w=3&h=2.jpg": "NA", "叶 é/1 + 1%20.jpg": "叶 é"}
    for name in [*expected, "NA/._junk.jpg"]:
        (bucket / "set" / name).write_bytes(b"x")
    assert labels(f"{s3_bucket}/set/") == expected
    assert len(labels(s3_bucket)) == 2

    before = times(local_source(f"{s3_bucket}/set"))
    with monkeypatch.context() as patched:
        patched.delattr(Location, "download")
        assert times(local_source(f"{s3_bucket}/set")) == before

    (bucket / "set/NA/a.jpg?w=3&h=2.jpg").delete()
    (bucket / "set/labels.csv").write_bytes(b"image,label\n1 + 1%20.jpg,rust\n")
    assert labels(f"{s3_bucket}/set/labels.csv") == {"叶 é/1 + 1%20.jpg": "rust"}
    assert len(list_files(local_source(f"{s3_bucket}/set"))) == 2

    zipped(tmp_path / "a.zip", {"w/a/1.jpg": "x", "w/b/1.jpg": "x"})
    (bucket / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes())
    assert labels(f"{s3_bucket}/a.zip") == {"a/1.jpg": "a", "b/1.jpg": "b"}
    with pytest.raises(InputError, match="Check the bucket and the path"):
        labels(f"{s3_bucket}/absent")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no change time")
def test_a_zip_replaced_with_the_same_size_and_date_is_unpacked_again(tmp_path):
    source = zipped(tmp_path / "a.zip", {"a/1.jpg": "x", "b/2.jpg": "x"})
    status = (tmp_path / "a.zip").stat()
    local_source(source)
    while (tmp_path / "a.zip").stat().st_ctime_ns == status.st_ctime_ns:  # the clock may be coarse
        zipped(tmp_path / "a.zip", {"a/1.jpg": "x", "c/2.jpg": "x"})
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list_files(local_source(source)) == ["a/1.jpg", "c/2.jpg"]
