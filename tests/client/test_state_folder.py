from fedrs_client.store.state_folder import StateFolder
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config


def test_a_kill_during_the_first_write_leaves_a_folder_that_can_be_used(tmp_path):
    for draft in (tmp_path / "station" / ".station.json.draft", tmp_path / "run" / "state" / ".run.json.draft"):
        draft.parent.mkdir(parents=True)
        draft.write_text("{")
    with StateFolder(tmp_path / "station", 0).claimed(), RunFolder(tmp_path / "run").claimed(small_config("sample")):
        assert not list(tmp_path.rglob("*.draft"))
