import pytest

from tests.harness.editor import editors


@pytest.fixture
def launch(rig):
    with editors(rig) as start:
        yield start


@pytest.fixture
def editor(launch):
    return launch()
