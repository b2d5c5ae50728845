import re

from tests.support.command import boltzflow


def test_the_demo_decides_every_flight_and_saves_cost():
    said = boltzflow("demo").stdout
    assert "102,171 decisions, 102,171 outcomes." in said
    assert re.search(r"boltzflow +cost +[\d,]+ +\(.*% less\)", said)
