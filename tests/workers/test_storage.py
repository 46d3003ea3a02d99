"""What a folder and a bucket must both do."""

import numpy as np
import pytest

from cltheory_core import load_npz
from cltheory_workers.storage import Folder, StorageError, dataset_key, open_storage
from cltheory_workers.uploads import load_upload


@pytest.fixture(params=["folder", "s3"])
def storage(request, tmp_path):
    if request.param == "s3":
        return open_storage(request.getfixturevalue("s3").new_uri())
    (folder := tmp_path / "shared 100%").mkdir()
    (storage := open_storage(folder.as_uri())).mark()
    return storage


@pytest.mark.parametrize("size", [0, 5, 9 << 20], ids=["empty", "small", "in several parts"])
def test_a_file_reads_back_as_it_was_saved(storage, size):
    content = np.random.default_rng(0).bytes(size)
    assert storage.read("a/b c+ü.bin", storage.save("a/b c+ü.bin", content)) == content
    with storage.as_file("a/b c+ü.bin") as path:
        assert (path.name, path.read_bytes() == content) == ("b c+ü.bin", True)


def test_a_lost_file_and_a_changed_one_are_told_apart(storage):
    digest = storage.save("a", b"old")
    storage.save("a", b"new")
    with pytest.raises(OSError, match="has changed"):
        storage.read("a", digest)
    with pytest.raises(FileNotFoundError):
        storage.content("b")
    with pytest.raises(FileNotFoundError), storage.as_file("b"):
        pass


def test_a_write_that_fails_leaves_the_old_file(storage):
    def write():
        with storage.create("a/b") as file:
            file.write(b"half")
            file.write("not bytes")

    storage.save("a/b", b"old")
    with pytest.raises(TypeError):
        write()
    assert (storage.names("a"), storage.content("a/b")) == (["b"], b"old")


def test_removing_a_folder_spares_those_whose_names_begin_alike(storage):
    for key in ("t/s-1/1/a", "t/s-1/b", "t/s-10/a", "t/s-1.txt"):
        storage.save(key, b"x")
    assert sorted(storage.names("t/s-1/")) == ["1", "b"]
    for key in ("t/s-1/", "t/nothing", "t/s-1.tx"):
        storage.remove(key)
    assert (storage.names("t/s-1/1"), storage.content("t/s-10/a")) == ([], b"x")
    assert "s-1.txt" in storage.names("t")


def test_the_check_leaves_nothing_behind(storage):
    storage.check()
    assert storage.names("probes") == []


def test_a_folder_whose_disk_is_gone_takes_no_file_and_calls_none_lost(tmp_path):
    storage = Folder(tmp_path)
    for use in (lambda: storage.save("a/b", b"x"), lambda: storage.content("a/b")):
        with pytest.raises(StorageError, match="not mounted"):
            use()
    assert [*tmp_path.iterdir()] == []


def test_a_bucket_that_cannot_be_used_says_why(s3, monkeypatch):
    with pytest.raises(StorageError, match="NoSuchBucket"):
        open_storage(s3.new_uri().replace("//lab", "//typo")).check()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match="SignatureDoesNotMatch"):
        open_storage(s3.new_uri()).content("a")


@pytest.fixture
def upload(npz, images):
    def save(storage):
        arrays = load_npz(npz(**images))
        with storage.create(dataset_key(arrays.info.digest)) as file:
            arrays.save(file)
        return arrays.info.digest

    return save


def test_a_node_fetches_a_data_set_once_and_again_if_its_copy_is_damaged(s3, upload, tmp_path):
    storage, cache = open_storage(s3.new_uri()), tmp_path / "cache"
    digest = upload(storage)
    load_upload(storage, digest, cache)
    storage.remove(dataset_key(digest))
    assert load_upload(storage, digest, cache).info.digest == digest
    Folder(cache).save(dataset_key(digest), b"torn")
    with pytest.raises(FileNotFoundError):
        load_upload(storage, digest, cache)
    assert load_upload(storage, upload(storage), cache).info.digest == digest


def test_other_data_under_an_uploads_name_is_refused(storage, upload, npz, images, tmp_path):
    digest = upload(storage)
    other = npz(**images | {"x_train": images["x_train"][::-1]})
    storage.save(dataset_key(digest), other.read_bytes())
    with pytest.raises(OSError, match="has changed since it was uploaded"):
        load_upload(storage, digest, tmp_path / "cache")
