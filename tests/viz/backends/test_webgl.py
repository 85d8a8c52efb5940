from dataclasses import replace

import numpy as np
import pytest

from sourceimg import localize, viz


def take_screenshot(frame, pixels):
    """Wait until no redraw is pending, and return the scene's pixels."""
    frame.wait_for_function("() => renderer !== null && !isRedrawPending")
    return pixels(frame.locator("#stage").screenshot())


def rotate_scene(page, frame):
    box = frame.locator("#stage").bounding_box()
    x, y = box["x"] + 30, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 90, y)
    page.mouse.up()


def compare_pixels(before, after):
    return np.abs(before - after).max(axis=-1) > 12


def test_render_page_rotates_and_shows_left_source_on_the_left(
    left, opened, pixels, orange, tmp_path
):
    left.posterior.plot(show=False).save(tmp_path / "scene.html")
    page = opened(tmp_path / "scene.html")
    page.get_by_role("button", name="Axial", exact=True).click()
    before = take_screenshot(page, pixels)
    label_x = {side: page.get_by_text(side, exact=True).bounding_box()["x"] for side in "LR"}
    assert label_x["L"] < np.median(orange(before)[0]) < (label_x["L"] + label_x["R"]) / 2
    assert "not its spatial extent" in page.inner_text("#note")
    rotate_scene(page, page)
    assert compare_pixels(before, take_screenshot(page, pixels)).mean() > 0.02


def test_render_page_has_time_slider_and_picking(left, opened, pixels, orange, tmp_path):
    left.posterior.plot(show=False).save(tmp_path / "scene.html")
    page = opened(tmp_path / "scene.html")
    page.add_style_tag(content=".badge { visibility: hidden }")
    columns, rows = orange(take_screenshot(page, pixels))
    top = page.locator("#stage").bounding_box()["y"]
    page.mouse.click(np.median(columns), top + np.median(rows))
    page.locator("#time").fill("0")
    assert len(orange(take_screenshot(page, pixels))[0]) < 0.2 * len(columns)
    assert page.inner_text("#caption") == "At 80 ms"
    assert (
        f"Source 1, probability {left.posterior.sources[0].probability:.2f}"
        in page.text_content("#selection")
    )
    line = page.get_attribute("#chart polyline", "points").split(",")
    assert np.corrcoef(np.array(line[1::2], float), -left.posterior.sources[0].moment)[0, 1] > 0.999


def test_render_page_links_cameras_and_escapes_titles(left, opened, pixels, tmp_path):
    stc, name = left.condition.maps["sloreta"], "</script><img src=x>"
    viz.plot_methods({name: stc, "B": stc}, left.forward("volume")).save(tmp_path / "<b>.html")
    page = opened(tmp_path / "<b>.html")
    assert (page.title(), page.locator(".panel b").first.inner_text()) == ("<b>", name)
    before = take_screenshot(page, pixels)[30:]
    rotate_scene(page, page)
    after = take_screenshot(page, pixels)[30:]
    assert compare_pixels(before, after)[:, 500:].mean() > 0.02
    assert compare_pixels(after[:, :500], after[:, 500:]).mean() < 0.002


def test_render_page_shows_overlay_peak_on_the_correct_side(left, opened, pixels, tmp_path):
    scene = viz.plot_estimate(left.compute_sloreta("volume"), left.forward("volume"), "slices")
    scene.save(tmp_path / "scene.html")
    page = opened(tmp_path / "scene.html")
    page.get_by_role("button", name="Coronal", exact=True).click()
    peak = ~compare_pixels(take_screenshot(page, pixels)[:-60], scene.panels[0].scale.colors[-1])
    assert 300 < np.nonzero(peak)[1].min() < np.nonzero(peak)[1].max() < 450


def test_render_iframe_rotates_inside_a_report(report_file, opened, pixels):
    page = opened(report_file)
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    page.get_by_text("Rotate this scene in 3D").click()
    frame = page.frames[1]
    frame.locator("#stage").scroll_into_view_if_needed()
    before = take_screenshot(frame, pixels)
    rotate_scene(page, frame)
    assert compare_pixels(before, take_screenshot(frame, pixels)).mean() > 0.02
    page.set_viewport_size({"width": 400, "height": 700})
    frame.wait_for_function("() => innerWidth < 400 && document.body.scrollHeight <= innerHeight")


@pytest.fixture(scope="module")
def two_sources_file(left, tmp_path_factory):
    """A page with a left and a right source, and without the brain, which is slow to draw."""
    first = left.posterior.sources[0]
    second = replace(first, pos=first.pos + [0.09, 0, 0], locations=first.locations + [0.09, 0, 0])
    factory = replace(left.condition.make_scene_factory(left.head), sources=[first, second])
    scene, path = factory.make_scene(), tmp_path_factory.mktemp("scene") / "scene.html"
    panel = replace(scene.panels[0], shapes=scene.panels[0].shapes[:-1])
    replace(scene, panels=(panel,)).save(path)
    return path


def get_center(page, selector):
    page.wait_for_function("() => renderer !== null && !isRedrawPending")
    box = page.locator(selector).first.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def get_source_position(page, number):
    """Return a source's pixel coordinates, at which its badge is anchored."""
    page.wait_for_function("() => renderer !== null && !isRedrawPending")
    box = page.locator(f".badge:text('{number}')").bounding_box()
    return np.array([box["x"] - 10, box["y"] + 28])


def measure_source_distance(page):
    return np.linalg.norm(get_source_position(page, 1) - get_source_position(page, 2))


def test_render_page_selects_by_mouse_touch_and_keyboard_and_resets(
    left, two_sources_file, opened, pixels, orange
):
    page = opened(two_sources_file)
    page.add_style_tag(content=".badge { opacity: 0 }")
    initial_position = get_source_position(page, 2)

    def check_selection(number):
        assert get_source_position(page, number) == pytest.approx(get_center(page, ".head"), abs=1)
        assert get_center(page, ".ring") == pytest.approx(get_center(page, ".head"), abs=1)
        assert page.locator("[aria-pressed=true]").all_inner_texts() == [f"Source {number}"]

    page.touchscreen.tap(*get_source_position(page, 1))
    check_selection(1)
    x, y, z = left.head.anatomy.to_mni(left.posterior.sources[0].pos)[0]
    assert f"MNI ({x:z.0f}, {y:z.0f}, {z:z.0f}) mm" in page.inner_text("#selection")
    selected_count = len(orange(take_screenshot(page, pixels))[0])
    page.mouse.click(*get_source_position(page, 2))
    check_selection(2)
    assert len(orange(take_screenshot(page, pixels))[0]) < 0.1 * selected_count  # source 1 fades
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    check_selection(1)

    page.get_by_role("button", name="Axial", exact=True).click()
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_role("button", name="Reset").click()
    assert get_source_position(page, 2) == pytest.approx(initial_position, abs=1)
    assert page.locator(".ring").is_hidden()
    assert not page.locator("[aria-pressed=true]").count()


def test_render_page_zooms_by_pinch_button_and_key(two_sources_file, opened):
    page = opened(two_sources_file)
    session, initial_distance = page.context.new_cdp_session(page), measure_source_distance(page)

    def send_pinch(start_span, end_span):
        x, y = get_source_position(page, 1)
        for event, span in (("touchStart", start_span), ("touchMove", end_span), ("touchEnd", 0)):
            points = [{"x": x + i * span, "y": y, "id": i} for i in range(2 if span else 0)]
            session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})

    def measure_zoom():
        return pytest.approx(measure_source_distance(page) / initial_distance, rel=0.02)

    send_pinch(160, 80)
    assert measure_zoom() == 0.5
    send_pinch(60, 180)
    assert measure_zoom() == 1.5
    assert page.locator(".ring").is_hidden()  # the finger that rests on source 1 is no tap
    page.get_by_role("button", name="Zoom out").click()
    assert measure_zoom() == 1.2
    page.get_by_role("button", name="Zoom in").click()
    assert measure_zoom() == 1.5
    page.press("#stage", "-")
    assert measure_zoom() == 1.2
    page.press("#stage", "Escape")
    assert measure_zoom() == 1


def test_render_page_marks_the_side_and_fits_narrow_windows(two_sources_file, opened, check_layout):
    page = opened(two_sources_file)
    page.get_by_role("button", name="Source 1").click()
    check_layout(page)
    page.evaluate("zoomCamera(10)")
    for view, expected_order in (("Coronal", "LR"), ("Coronal (anterior)", "RL")):
        page.get_by_role("button", name=view, exact=True).click()
        first, second = (get_center(page, f".side:text('{side}')")[0] for side in expected_order)
        assert 0 < first < 400 < second < 800
    for side in ("left", "right"):
        page.get_by_role("button", name=f"Sagittal ({side})").click()
        page.wait_for_function("() => !isRedrawPending")
        assert page.inner_text("#viewpoint") == f"Viewed from {side}"


def test_render_page_names_the_head_frame_without_anatomy(left_dipole, opened, tmp_path):
    stc = localize(left_dipole.epochs, left_dipole.forward, method="sloreta", tmin=0.1, tmax=0.1)
    viz.plot_estimate(stc, left_dipole.forward, threshold=0.9).save(tmp_path / "scene.html")
    page = opened(tmp_path / "scene.html")
    page.get_by_role("button", name="Maximum").click()
    page.wait_for_function("() => !isRedrawPending")
    x, y, z = 1e3 * left_dipole.position
    assert page.inner_text("#selection") == f"head frame ({x:z.0f}, {y:z.0f}, {z:z.0f}) mm"
