import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _draw_and_close():
    """Drawing fails on a label that was read as mathematics."""
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")
