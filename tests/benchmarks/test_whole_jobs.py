import numpy as np
from benchmarks.whole_jobs import overlapping, score_events


def test_a_polygon_over_two_houses_matches_neither():
    true = np.array([[1, 1, 0, 2, 2, 0, 3, 3, 3]])
    assert overlapping(np.array([[1, 1, 1, 1, 1, 0, 2, 2, 0]]), true) == 1
    assert overlapping(true, true) == 3


def test_an_event_counts_once_and_only_in_its_place_and_time():
    label = {
        "event": "parked",
        "category": "vehicle",
        "start_s": "20",
        "end_s": "20",
        "box": "10 10 30 20",
        "count": "",
    }
    right = {"event": "parked", "category": "vehicle", "start": 22, "box": (8, 8, 32, 22)}
    late, loose = right | {"start": 40}, right | {"box": (0, 0, 200, 100)}
    assert score_events([right, right], [label], True) == {"found": 1, "labelled": 1, "false_alarms": 1}
    assert score_events([late, loose], [label], True) == {"found": 0, "labelled": 1, "false_alarms": 2}
    assert score_events([late, loose], [label], False)["false_alarms"] == 0
