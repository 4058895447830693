"""Runs the services of docker-compose.yml as local processes, so that no Docker engine is needed.

Commands, environments, dependencies and health checks are read from the file. Host names are mapped to loopback ports,
and container paths to a separate directory for each process.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import REPOSITORY_ROOT, build_environment, require_executable, run_server, wait_until

from mfg_ops.embedded import StateDirectory
from mfg_ops.embedded.postgres_executables import ensure_bin_directory, get_unprivileged_options

CONTAINER_PORTS = {"postgres": 5432, "redis": 6379, "mlflow": 5000, "api-server": 8080}
WRITABLE_CONTAINER_PATHS = ("/var/lib/airflow", "/var/lib/mlflow", "/data", "/tmp")
LOG_TAIL_LENGTH = 3000


def resolve_compose_services(directory, **variables):
    """Run docker/make-secrets on `directory / "secrets"`, and return the services as Compose resolves them."""
    secrets_path = directory / "secrets"
    subprocess.run([REPOSITORY_ROOT / "docker/make-secrets", secrets_path], check=True)
    executable = require_executable("docker-compose")
    command = [executable, "--env-file", secrets_path, "--profile", "demo", "config", "--format=json"]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=build_environment(**variables))
    return json.loads(output)["services"]


class ComposeProcessRunner(ExitStack):
    """Starts services on request, and kills them when the context exits.

    An instance name is a service name with an optional replica number, such as `worker#1`.
    """

    def __init__(self, directory, **variables):
        super().__init__()
        self.directory = directory
        self.ports = {name: StateDirectory(directory / "ports").get_port(name) for name in CONTAINER_PORTS}
        self.processes = {}
        self._services = resolve_compose_services(directory, **variables)
        self._ready_instances = set()

    def start_services(self, *instance_names):
        """Start the instances concurrently, each after its dependencies, and wait until they are ready."""
        for name in instance_names:
            if name in self.processes:
                continue
            self.start_services(*self._get_service(name).get("depends_on", ()))
            (self.directory / name).mkdir()
            self.processes[name] = self._start_postgres() if name == "postgres" else self._start_process(name)
        for name in instance_names:
            if name not in self._ready_instances:
                wait_until(partial(self._is_ready, name))
                self._ready_instances.add(name)

    def get_environment(self, instance_name):
        """Return the environment variables of an instance, with local addresses and paths."""
        variables = self._get_service(instance_name)["environment"]
        environment = {name: self._map_to_local_host(value, instance_name) for name, value in variables.items()}
        search_path = [str(Path(sys.executable).parent), str(ensure_bin_directory()), os.environ["PATH"]]
        return environment | {"PATH": os.pathsep.join(search_path), "HOSTNAME": instance_name.replace("#", "-")}

    def _get_service(self, instance_name):
        return self._services[instance_name.partition("#")[0]]

    def _map_to_local_host(self, text, instance_name):
        """Replace the container host names, ports and paths in `text` by their local equivalents."""
        text = text.replace("$$", "$").replace("0.0.0.0", "127.0.0.1")
        for host, port in CONTAINER_PORTS.items():
            text = text.replace(f"{host}:{port}", f"127.0.0.1:{port}")
            text = re.sub(rf"(?<!\w){port}(?!\w)", str(self.ports[host]), text)
        local_paths = {"/opt/mfg-ops/plant.yaml": self.directory / "plant.yaml", "/opt/mfg-ops": REPOSITORY_ROOT}
        local_paths |= dict.fromkeys(WRITABLE_CONTAINER_PATHS, self.directory / instance_name)
        return re.sub("|".join(local_paths), lambda match: str(local_paths[match[0]]), text)

    def _start_process(self, instance_name):
        command = [
            self._map_to_local_host(argument, instance_name) for argument in self._get_service(instance_name)["command"]
        ]
        log_file = self.enter_context((self.directory / f"{instance_name}.log").open("wb"))
        options = {"cwd": self.directory / instance_name, "stdout": log_file, "stderr": log_file}
        return self.enter_context(run_server(command, self.get_environment(instance_name), **options))

    def _is_ready(self, instance_name):
        """Run the instance's health check. A service without one is a job, which is ready when it has succeeded."""
        process = self.processes[instance_name]
        health_check = self._get_service(instance_name).get("healthcheck")
        exit_code = process.poll() if health_check else process.wait()
        assert not exit_code, (self.directory / f"{instance_name}.log").read_text()[-LOG_TAIL_LENGTH:]
        if not health_check:
            return True
        check_type, *arguments = health_check["test"]
        if check_type == "CMD-SHELL":
            arguments = ["sh", "-c", *arguments]
        command = [self._map_to_local_host(argument, instance_name) for argument in arguments]
        environment = build_environment(**self.get_environment(instance_name))
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    def _start_postgres(self):
        """Do what the entry point of the Postgres image does, with the local Postgres installation."""
        data_directory = self.enter_context(TemporaryDirectory())
        user_options = get_unprivileged_options()
        if user_options:
            os.chown(data_directory, user_options["user"], user_options["group"])
        environment = self.get_environment("postgres")
        environment |= {"PGDATA": data_directory, "PGHOST": data_directory, "PGPORT": str(self.ports["postgres"])}
        initdb_command = ["initdb", "--username=postgres", "--encoding=UTF8", "--no-locale"]
        initdb_command += ["--auth-host=scram-sha-256", "--auth-local=trust"]
        subprocess.run(initdb_command, env=environment, cwd="/", check=True, capture_output=True, **user_options)
        command = [*self._services["postgres"]["command"], "-k", data_directory, "-h", "127.0.0.1"]
        server = run_server(command, environment, cwd="/", stderr=subprocess.DEVNULL, **user_options)
        process = self.enter_context(server)
        wait_until(lambda: subprocess.run(["pg_isready", "--quiet"], env=environment).returncode == 0)
        mount_sources = {volume["target"]: volume["source"] for volume in self._services["postgres"]["volumes"]}
        for target in sorted(mount_sources):
            if target.startswith("/docker-entrypoint-initdb.d/"):
                subprocess.run([mount_sources[target]], env=environment, check=True)
        return process
