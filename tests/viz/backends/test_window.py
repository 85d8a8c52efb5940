import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ImageGrab

from sourceimg.viz.backends.pyvista import renderer
from sourceimg.viz.backends.pyvista.renderer import has_display


@pytest.fixture
def screen(program, monkeypatch):
    """A private virtual display."""
    # By default the server resets after each screenshot, and refuses connections meanwhile.
    options = ["-noreset", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1100x850x24"]
    command = [program("Xvfb"), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        display = f":{server.stdout.readline().strip()}"
        monkeypatch.setenv("DISPLAY", display)
        monkeypatch.setattr(renderer, "has_display", has_display)
        yield display
        server.terminate()


def test_show_window_has_picking_and_time_slider(left, screen, program, orange):
    def send_input(*actions):
        subprocess.run([program("xdotool"), *map(str, actions)], check=True)

    def wait_until(predicate):
        for _ in range(600):
            if predicate(image := np.asarray(ImageGrab.grab(xdisplay=screen), int)):
                return image
            assert not future.done(), future.exception()
            time.sleep(0.2)
        pytest.fail("The window did not change.")

    def count_chart_pixels(image):
        return np.sum(image[600:, 550:].max(axis=-1) < 120)

    pool = ThreadPoolExecutor(1)
    future = pool.submit(left.posterior.plot)
    pool.shutdown(wait=False)
    image = wait_until(lambda image: len(orange(image)[0]) > 200)
    columns, rows = orange(image)
    initial_count = count_chart_pixels(image)
    send_input("mousemove", int(np.median(columns)), int(np.median(rows)), "click", 1)
    wait_until(lambda image: count_chart_pixels(image) > initial_count + 500)
    slider = 620 + (image[620:780, 100:400].max(axis=-1) < 120).sum(axis=1).argmax()
    send_input(
        "mousemove", 90, slider + 1, "mousedown", 1, "mousemove", 70, slider + 1, "mouseup", 1
    )
    wait_until(lambda image: 0 < len(orange(image)[0]) < 0.7 * len(columns))
    send_input("key", "q")
    assert future.result(timeout=120).panels


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not read DISPLAY")
def test_show_if_possible_warns_of_unreachable_display(left, monkeypatch):
    monkeypatch.setenv("DISPLAY", "no display")
    monkeypatch.setattr(renderer, "has_display", has_display)
    with pytest.warns(RuntimeWarning, match="display is unreachable"):
        assert left.posterior.plot().panels
