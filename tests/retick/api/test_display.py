import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import retick
from tests.support.databases import DAY, save_day, trades
from tests.support.needs import ROOT
from tickcore.log.write.writer import PlainLogWriter
from tickcore.q.columns import column_of
from tickcore.q.qtypes import QType
from tickcore.q.values import string, symbols, vector

MARKUP = "<img src=x>"


def test_users_text_is_escaped_in_every_summary(tmp_path):
    folder = tmp_path / MARKUP
    folder.mkdir()
    rows = trades("a", sym=symbols([MARKUP]), note=column_of([string(MARKUP)]))
    with PlainLogWriter(folder / "sym2024.01.02") as log:
        log.write("trade", rows, named=True)
        log.write("trade", rows, named=True)
        log.append(b"torn")
    with pytest.warns(UserWarning, match="not clean"):
        report = retick.recover(folder / "sym2024.01.02", folder / "hdb")
    db = retick.open(folder / "hdb")
    for shown in (
        report,
        db,
        db["trade"],
        retick.open_log(folder / "sym2024.01.02"),
        db.verify(folder / "sym2024.01.02"),
    ):
        page = shown._repr_html_()
        assert "&lt;img src=x&gt;" in page
        assert MARKUP not in page


def test_plots_show_the_rows_and_their_gaps(tmp_path):
    minutes = np.concatenate([np.arange(9 * 60, 12 * 60), np.arange(13 * 60, 17 * 60)])
    name = r"$\bad$"
    rows = trades(f"{name} {name} b " * 140, time=vector(QType.MINUTE, minutes))
    save_day(tmp_path, DAY, {"trade": rows})
    db = retick.open(tmp_path)
    day, syms, price = db["trade"].plot_day(), db["trade"].plot_syms(), db["trade"].plot_price(name)

    assert day.axes[0].get_title("right") == "1 gap, longest 1:00:00"
    assert [bar.get_width() for bar in syms.axes[0].patches] == [280, 140]
    assert price.axes[1].patches[0].get_data().values.sum() == sum(size for size in range(1, 421) if size % 3)
    assert db.plot_rows().axes[0].patches[0].get_data().values.tolist() == [420]
    assert syms._repr_png_().startswith(b"\x89PNG")


def test_the_notebook_runs_and_draws_its_plots(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/inspect_hdb.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 4
    assert any("differs from the logs" in output.get("data", {}).get("text/html", "") for output in outputs)
