from contextlib import closing

import msgspec

from flows.codecs import outputs
from flows.monitor.monitor import Monitor
from flows.settings.registry import RegistrySettings
from tests.support.job_outputs import decision, publish
from tests.support.jobs import wait_until
from tests.support.mock_registry import MockRegistry
from tests.support.registry import framed


def test_the_monitor_warns_while_the_registry_is_down_and_loses_nothing(settings, monkeypatch):
    monkeypatch.setattr(outputs, "_PATIENCE", "0s")
    with MockRegistry() as mock:
        plain, mock.answer = msgspec.json.encode(decision()), (503, "")
        publish(
            settings.kafka,
            settings.topics.decisions,
            [plain, framed(mock.add("{}", "JSON"), plain)],
        )
        settings = msgspec.structs.replace(settings, schema_registry=RegistrySettings(url=mock.url))
        with closing(Monitor(settings)) as monitor, monitor.following():
            wait_until(lambda: "HTTP 503" in str(monitor.figures().reading.stale))
            mock.answer = None
            wait_until(lambda: not monitor.figures().reading.stale)
            assert sum(each.taken for each in monitor.figures().actions) == 2
