import msgspec
import pytest

from boltzflow import Engine
from flows.state.files import FORMAT
from tests.flows.library.released import ARCHIVES, operator_state, through_operator
from tests.flows.state.archives import unpacked
from tests.support.library import send


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_what_the_library_stored_goes_on_as_it_did(tmp_path, number):
    folder = unpacked(f"format-{number}", tmp_path, ARCHIVES)
    snapshot, messages, expected = msgspec.msgpack.decode((folder / "rest.msgpack").read_bytes())
    assert any(one["action"] != one["baseline"] for one in expected)
    loaded = msgspec.to_builtins(send(Engine.load(folder / "engine"), messages))
    for decisions in (loaded, through_operator(operator_state(snapshot), messages)):
        assert [one["action"] for one in decisions] == [one["action"] for one in expected]
        assert [one["risk"] for one in decisions] == pytest.approx(
            [one["risk"] for one in expected]
        )
