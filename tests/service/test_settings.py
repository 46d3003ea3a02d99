import numpy as np
import pytest

from cltheory_core import InvalidInput
from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.runtime.processes.environment import private_environment
from cltheory_service.runtime.stack import running_stack
from cltheory_service.settings import Settings, read_settings
from cltheory_service.stored_state import open_state
from cltheory_workers.storage import dataset_key, open_storage


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("DATABASE_URL", "mysql://a:hush@box/lab", "postgresql://"),
        ("DATABASE_URL", "host=box password=hush", "postgresql://"),
        ("DATABASE_URL", "postgresql://a:x@hush@box/lab", "%40"),
        ("STORAGE", "s3://key:hush@bucket", "AWS_ACCESS_KEY_ID"),
        ("STORAGE", "s3://bucket?secret_key=hush", "endpoint="),
        ("STORAGE", "gs://bucket", "gs:// is not supported"),
        ("STORAGE", "shared", "whole path"),
        ("STORAGE", "file://shared/lab", "whole path"),
        ("MLFLOW_URL", "https://a:hush@box", "no password"),
        ("MLFLOW_URL", "box:5000", "http://HOST:PORT"),
        ("RAY_ADDRESS", "ray://box:10001", "HOST:PORT"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_repeated(monkeypatch, name, value, words):
    monkeypatch.setenv(f"CLTHEORY_{name}", value)
    with pytest.raises(InvalidInput, match=f"CLTHEORY_{name}") as refusal:
        read_settings()
    assert (words in str(refusal.value), "hush" in str(refusal.value)) == (True, False)


def test_a_head_of_its_own_shares_the_homes_storage_and_rules_out_another(monkeypatch, tmp_path):
    monkeypatch.setenv("CLTHEORY_RAY_HEAD", "login")
    own = Settings(home=tmp_path)
    assert (own.ray_address, own.storage) == ("login:6379", str(tmp_path / "storage"))
    monkeypatch.setenv("CLTHEORY_RAY_ADDRESS", "other")
    with pytest.raises(InvalidInput, match=r"CLTHEORY_RAY_HEAD.*excludes CLTHEORY_RAY_ADDRESS"):
        read_settings()


def test_settings_are_read_as_people_write_them():
    read = Settings(
        database_url="postgres://a:p%40ss@box/lab ",
        mlflow_url="https://box/mlflow/",
        ray_address="box",
        storage="file:///mnt/our%20lab/",
    )
    assert read.database_url.get_secret_value() == "postgresql+psycopg://a:p%40ss@box/lab"
    assert (read.mlflow_url, read.ray_address) == ("https://box/mlflow", "box:6379")
    assert read.storage == "/mnt/our lab"


def test_a_storage_folder_that_is_not_mounted_stops_the_start(home, tmp_path):
    settings = Settings(home=home, storage=str(tmp_path / "nfs"))
    with pytest.raises(Unavailable, match="STORAGE: there is no folder"), open_state(settings):
        pass
    assert not (tmp_path / "nfs").exists()


def test_a_storage_without_the_databases_files_is_refused_until_they_are_copied(home, tmp_path, s3):
    with open_state(Settings(home=home)) as state:
        np.savez(tmp_path / "a.npz", x_train=np.eye(20))
        key = dataset_key(state.datasets.add("a", tmp_path / "a.npz")[0].data_hash)
    moved = Settings(home=home, storage=s3.new_uri())
    with pytest.raises(Unavailable, match="has none of the files"), open_state(moved):
        pass
    open_storage(moved.storage).save(key, state.storage.content(key))
    with open_state(moved) as state:
        assert state.datasets.for_specs()["a"].load().info.shape == (20,)


def test_a_cluster_needs_shared_storage(service):
    settings = Settings(ray_address="127.0.0.1:1")
    with (
        pytest.raises(Conflict, match="CLTHEORY_STORAGE"),
        running_stack(service.state, settings, None),
    ):
        pass


def test_workers_inherit_nothing_that_opens_the_database(monkeypatch, tmp_path):
    for name in ("CLTHEORY_DATABASE_URL", "DATABASE_URL", "PGPASSWORD", "PGPASSFILE", "PGSERVICE"):
        monkeypatch.setenv(name, "hush")
    assert "hush" not in private_environment(tmp_path).values()
