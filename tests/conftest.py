import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def each_graph_is_exported_once(tmp_path_factory, worker_id):
    import exported_once

    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "graphs"
    exported_once.install({exported_once.FOLDER_VARIABLE: str(folder)})


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """TAB4IDC with a 4×4 grid."""
    import tiny

    return tiny.write_checkpoint(tiny.tab4idc_spec(), tmp_path_factory.mktemp("tiny") / "checkpoint")


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    import tiny

    return tiny.write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def tiny_outliner_checkpoint(tmp_path_factory, tiny_backbone):
    """An outliner with random weights and a 6×6 grid."""
    import tiny

    return tiny.write_outliner(tiny_backbone, tmp_path_factory.mktemp("outliner"))


@pytest.fixture(scope="session")
def noise_pairs():
    import numpy as np

    return [tuple(pair) for pair in np.random.default_rng(0).integers(0, 256, (3, 2, 48, 72, 3), dtype=np.uint8)]


@pytest.fixture(scope="session")
def tiny_repository(tmp_path_factory, tiny_checkpoint, noise_pairs):
    """Shared by all tests: copy it before adding or activating a version."""
    from tabcap_export import export

    folder = tmp_path_factory.mktemp("tiny-repository")
    export(tiny_checkpoint, folder, verify_pairs=noise_pairs)
    return folder


@pytest.fixture(scope="session")
def tiny_outliner_repository(tmp_path_factory, tiny_outliner_checkpoint, noise_pairs):
    from tabcap_export import export

    folder = tmp_path_factory.mktemp("tiny-outliner-repository")
    export(tiny_outliner_checkpoint, folder, verify_pairs=noise_pairs[:1])
    return folder


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    import papers

    papers.write_resnet(folder := tmp_path_factory.mktemp("resnet"))
    return folder


@pytest.fixture(scope="session")
def tiny_scenes(tmp_path_factory):
    """Twelve generated scenes of 32 pixels: 40 training, 10 validation and 10 test pairs."""
    from tabcap_training.data.scenes import SceneSettings, generate_scenes

    generate_scenes(folder := tmp_path_factory.mktemp("scenes"), 12, SceneSettings(size=32))
    return folder
