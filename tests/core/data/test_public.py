"""torchvision's data sets, from small files in their real formats on a loopback server."""

import functools
import gzip
import hashlib
import http.server
import io
import pickle
import shutil
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torchvision import datasets

from cltheory_core import configure
from cltheory_core.data.arrays import ClassSizes
from cltheory_core.data.public import base as public
from cltheory_core.registry import parts

READERS = {
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "stl10": datasets.STL10,
    "fashion_mnist": datasets.FashionMNIST,
}
LABELS = np.arange(10, dtype=np.uint8) % 2


def md5(content):
    return hashlib.md5(content).hexdigest()


def cifar(reader, train, test):
    def batch(x, y):
        key = "labels" if reader is datasets.CIFAR10 else "fine_labels"
        return pickle.dumps({"data": x.transpose(0, 3, 1, 2).reshape(len(x), -1), key: y.tolist()})

    pieces = (np.split(whole, len(reader.train_list)) for whole in (train, LABELS))
    files = dict(zip(dict(reader.train_list), map(batch, *pieces), strict=True))
    meta = pickle.dumps({reader.meta["key"]: ["a", "b"]})
    return files | {reader.test_list[0][0]: batch(test, LABELS), reader.meta["filename"]: meta}


def stl10(reader, train, test):
    images = {"train": train, "test": test, "unlabeled": test[:1]}
    files = {f"{name}_X.bin": x.transpose(0, 3, 2, 1).tobytes() for name, x in images.items()}
    return files | dict.fromkeys(("train_y.bin", "test_y.bin"), (LABELS + 1).tobytes())


def idx(array):
    return gzip.compress(
        struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.data
    )


def tarred(folder, files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"{folder}/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    """None here, but a cache of the test's own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    public._info.cache_clear()
    yield
    public._info.cache_clear()


@pytest.fixture
def site(tmp_path):
    class Files(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.asked.append(self.path)

    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(Files, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder, server.asked = folder, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=READERS)
def published(request, site, monkeypatch):
    """The data set, with torchvision pointed at the site, and the images that it should give."""
    part, reader = parts(public.PublicDataset)[request.param], READERS[request.param]
    url, size = f"http://127.0.0.1:{site.server_port}/", (2, 10, *part.shape[1:], part.shape[0])
    train, test = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    if reader is datasets.FashionMNIST:
        contents = map(idx, (train[..., 0].copy(), LABELS, test[..., 0].copy(), LABELS))
        archives, changes = dict(zip(part.archives, contents, strict=True)), {"mirrors": [url]}
        monkeypatch.setattr(part, "unpacked", [md5(gzip.decompress(a)) for a in archives.values()])
    else:
        files = (stl10 if reader is datasets.STL10 else cifar)(reader, train, test)
        archives = {reader.filename: (archive := tarred(reader.base_folder, files))}
        changes = {"url": url + reader.filename, "tgz_md5": md5(archive)}
        for listed in ("train_list", "test_list"):
            changes[listed] = [(name, md5(files[name])) for name, _ in getattr(reader, listed)]
        if meta := getattr(reader, "meta", None):
            changes["meta"] = meta | {"md5": md5(files[meta["filename"]])}
    for name, content in archives.items():
        (site.folder / name).write_bytes(content)
    for name, value in changes.items():
        monkeypatch.setattr(reader, name, value)
    monkeypatch.setattr(part, "archives", {name: md5(one) for name, one in archives.items()})
    monkeypatch.setattr(part, "sizes", ClassSizes((5, 5), (5, 5)))
    return part(), {"x_train": train, "x_test": test, "y_train": LABELS, "y_test": LABELS}


@pytest.mark.parametrize("name", READERS)
def test_planning_needs_no_file_and_the_identity_is_torchvisions(name, tmp_path):
    dataset, reader = configure({"dataset": name, "unseen_classes": "5-9"}).dataset, READERS[name]
    assert dataset.info.train_size == dataset.whole.train_size - 5 * dataset.sizes.train[0]
    published = getattr(reader, "resources", None) or [(reader.filename, reader.tgz_md5)]
    assert dataset.archives == dict(published)
    assert not (tmp_path / "cache").exists()


def test_workers_that_ask_at_once_download_it_once(published, site):
    dataset, expected = published
    with ThreadPoolExecutor(3) as workers:
        for arrays in workers.map(lambda _: dataset.arrays(), range(3)):
            np.testing.assert_equal(arrays.named(), expected)
            assert arrays.y_train.dtype == np.int64
    # torchvision asks for a file twice: first to see whether it has moved.
    assert sorted(site.asked) == sorted(f"/{name}" for name in [*dataset.archives] * 2)


def test_offline_it_says_where_to_put_the_files_and_then_uses_them(published, site):
    dataset, expected = published
    site.shutdown(), site.server_close()
    with pytest.raises(OSError, match="could not be downloaded") as refusal:
        dataset.arrays()
    assert all(
        str(word) in str(refusal.value) for word in [*dataset.archives, public.download_folder()]
    )
    shutil.copytree(site.folder, public.download_folder(), dirs_exist_ok=True)
    np.testing.assert_equal(dataset.arrays().named(), expected)


def test_damaged_files_are_never_read_but_fetched_again(published):
    dataset, expected = published
    dataset.arrays()
    public._fetch.cache_clear()
    for file in filter(lambda path: path.is_file(), public.download_folder().rglob("*")):
        file.write_bytes(file.read_bytes()[::-1])
    np.testing.assert_equal(dataset.arrays().named(), expected)
