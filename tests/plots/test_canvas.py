import numpy as np
import pytest

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import Canvas


def draw(text="title", **kwargs):
    canvas = Canvas({"quantity": ["a", "b"]}, ["curve"], **kwargs)
    for quantity in "ab":
        panel = canvas.panel(quantity=quantity)
        panel.line("curve", [0, 1], [2, np.inf], label="key")
        panel.label(title=text)
    return canvas.finish()


def artist(collection, name, quantity="a"):
    return collection.get_viz(name, "sensitivity", quantity=quantity)


def test_visuals_are_stored_styled_and_switched_off():
    collection = draw(visuals={"curve": {"color": "black"}, "title": False, "legend": False})
    assert artist(collection, "curve").get_color() == "black"
    np.testing.assert_array_equal(artist(collection, "curve").get_ydata(), [2, np.nan])
    assert "title" not in collection.viz
    assert not collection.get_viz("figure").legends


def test_a_colour_can_be_mapped_to_a_facet():
    collection = draw(aes={"color": ["quantity"]}, color=["red", "green"])
    assert artist(collection, "curve", "b").get_color() == "green"


def test_a_second_plot_can_go_on_the_first():
    first = draw()
    assert draw(plot_collection=first) is first
    assert len(artist(first, "plot").lines) == 2


def test_text_is_not_read_as_markup():
    text = "$$a<b>\\frac{$$\x07"
    drawn = artist(draw(text), "title")
    assert drawn._preprocess_math(drawn.get_text()) == ("$$a<b>\\frac{$$?", False)
    assert artist(draw(text, backend="plotly"), "title").text == (
        "&#36;&#36;a&lt;b&gt;\\frac{&#36;&#36;?"
    )
    assert "$$" not in artist(draw(text, backend="bokeh"), "title").text


def test_bad_options_are_explained():
    with pytest.raises(SensitivityError, match="Did you mean 'curve'"):
        draw(visuals={"curves": False})
    with pytest.raises(SensitivityError, match="backend must be"):
        draw(backend="gnuplot")
    with pytest.raises(SensitivityError, match="500 panels"):
        Canvas({"quantity": range(500)}, [])
