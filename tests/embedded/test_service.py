"""Tests of the startup errors of a service with two daemons."""

import pytest

from mfg_ops.embedded import StateDirectory, service
from mfg_ops.embedded.daemon import Daemon
from mfg_ops.errors import ServiceError


class UnhealthyService(service.Service):
    name = "unhealthy"

    def __init__(self, home, worker_command):
        super().__init__(home)
        self.daemons = [Daemon(home, "server"), Daemon(home, "worker")]
        self.worker_command = worker_command

    def start(self):
        self.daemons[0].start(["sleep", "60"])
        self.daemons[1].start(self.worker_command)

    def is_healthy(self):
        return False


@pytest.mark.parametrize(
    ("worker_command", "expected_message"),
    [
        pytest.param(["false"], r"^worker did not start\. .*worker\.log$", id="exit"),
        pytest.param(["sleep", "60"], r"^unhealthy did not start within .*server\.log, .*worker\.log$", id="timeout"),
    ],
)
def test_wait_until_healthy_names_the_log_of_the_failure(tmp_path, monkeypatch, worker_command, expected_message):
    monkeypatch.setattr(service, "START_TIMEOUT_SECONDS", 1)
    unhealthy_service = UnhealthyService(StateDirectory(tmp_path), worker_command)
    unhealthy_service.start()
    try:
        with pytest.raises(ServiceError, match=expected_message):
            unhealthy_service.wait_until_healthy()
    finally:
        unhealthy_service.stop()
