"""A caller's new class names are embedded while other callers go on being answered."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from served import wait_until
from tabcap_serving import Pipeline
from tabcap_serving.stages.preparing import TASKS_AHEAD, NotReadyError


def test_in_process_others_are_answered_while_the_text_encoder_is_at_work(tiny_outliner_repository, noise_pairs):
    pipeline, reached, released = Pipeline(tiny_outliner_repository), threading.Event(), threading.Event()
    known = pipeline.caption(*noise_pairs[0], classes=["crate"])
    text_encoder = pipeline._ensemble.stages["naming"].sessions["text_encoder"]
    run = text_encoder.run
    text_encoder.run = lambda batch: (reached.set(), released.wait(60), run(batch))[-1]
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(pipeline.caption, *noise_pairs[0], classes=["drum", "pallet"])
        assert reached.wait(60)
        assert pipeline.caption(*noise_pairs[1]).size == (72, 48)
        assert pipeline.caption(*noise_pairs[0], classes=["crate"]).caption == known.caption
        assert not slow.done()
        released.set()
    assert slow.result().changes


def test_a_request_that_is_not_sent_again_costs_only_its_first_tasks():
    done = []
    NotReadyError("", {number: lambda number=number: done.append(number) for number in range(256)}).start_tasks()
    NotReadyError("", {"last": lambda: None}).finish_tasks()
    assert done == list(range(TASKS_AHEAD))


def test_a_task_that_fails_fails_its_request_though_others_ask_in_between():
    failing = NotReadyError("", {"failing": lambda: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: NotReadyError("", {}).start_tasks() or failing.start_tasks(), seconds=10)
