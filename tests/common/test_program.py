import sys

import pytest

from fedrs_common.process import program


def test_on_native_windows_a_command_refuses_before_it_does_anything(monkeypatch, capsys):
    command = program.Command("any", callback=lambda: pytest.fail("it ran"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(SystemExit) as ended:
            command.main([], "any")
    assert ended.value.code == 1
    assert "fedrs needs Linux, macOS or WSL" in capsys.readouterr().err
