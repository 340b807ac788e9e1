import pytest
from typer.testing import CliRunner

from asrdata.cli import app


@pytest.mark.parametrize("command", ["", "demo", "check", "run", "index", "pack", "cache", "stats", "export"])
def test_help(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "Usage" in result.output
