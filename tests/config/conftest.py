import pytest

from appserver.config.layers import ConfigSource
from tests.harness.tools import write


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Writes files under `home`, `etc` and `work`, and loads the config that they make."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def load(files, cwd="work", overrides=None, **options):
        write(tmp_path, files)
        source = ConfigSource(tmp_path / "home", system=tmp_path / "etc", **options)
        return source.load(str(tmp_path / cwd), overrides)

    return load
