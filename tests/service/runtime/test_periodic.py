import threading

import pytest

from cltheory_service.runtime import periodic
from tests.doubles import spec, submit
from tests.stack.service import eventually


class Counting(periodic.Periodic):
    def __init__(self, seconds, news=lambda: None, bell=None):
        super().__init__("counting", seconds, bell)
        self._news, self.looks, self.rounds = news, 0, 0

    def news(self):
        self.looks += 1
        return self._news()

    def tick(self):
        self.rounds += 1


def test_a_new_sweep_cuts_a_pause_short(service):
    task = Counting(3600, bell=service.state.work_added)
    task.start()
    eventually(lambda: task.rounds == 1, pause=0.01)
    submit(service, spec())
    eventually(lambda: task.rounds > 1, pause=0.01)
    task.stop()


def test_rounds_are_left_out_until_the_database_changes_or_it_is_long_quiet(service, monkeypatch):
    if service.db.is_server:
        pytest.skip("only SQLite tells cheaply whether it has changed")
    monkeypatch.setattr(periodic, "_LONGEST_QUIET", 3600)
    task = Counting(0.001, service.db.version, threading.Event())
    task.start()
    eventually(lambda: task.looks > 10, pause=0.01)
    assert task.rounds == 1
    monkeypatch.setattr(periodic, "_LONGEST_QUIET", 0)
    submit(service, spec())
    eventually(lambda: task.rounds > 20, pause=0.01)
    task.stop()
