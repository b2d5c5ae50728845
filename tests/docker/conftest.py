import json
import subprocess
from pathlib import Path

import pytest

from tests.support.tools import program


@pytest.fixture
def docker():
    return Path(__file__).parents[2] / "docker"


@pytest.fixture
def compose(docker):
    """Gives the services, as Compose understands them."""

    def services():
        command = [program("docker-compose"), "-f", docker / "compose.yml", "config"]
        return json.loads(subprocess.check_output([*command, "--format", "json"]))["services"]

    return services
