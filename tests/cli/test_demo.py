from types import SimpleNamespace

import pytest

from tabcap_cli import demo


@pytest.mark.parametrize(
    ("target", "stand_in"),
    [("tabcap_serving.triton.has_triton", lambda: False), ("shutil.disk_usage", lambda _: SimpleNamespace(free=2**26))],
    ids=["no Triton", "a container's small shared memory"],
)
def test_where_no_server_can_run_the_demo_says_so_and_runs_in_process(
    monkeypatch, capsys, tmp_path, tiny_repository, target, stand_in
):
    monkeypatch.setattr(demo, "bundled_repository", lambda: tiny_repository)
    monkeypatch.setattr(target, stand_in)
    demo.demo(tmp_path)
    assert "run in process" in capsys.readouterr().err
    assert {path.stem for path in tmp_path.glob("*.png")} >= {"arrival", "arrival-zeroed", "arrival-knocked"}
