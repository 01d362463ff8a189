"""Totals and remarks below a table."""

import openpyxl
import pytest

ROWS = [("A", 2, 30), ("B", 1, 5)]
TABLE = "sku,qty,amount\nA,2,30\nB,1,5\n"


@pytest.mark.parametrize(
    "footer",
    [
        "Total,3,35\n",
        "\nGRAND TOTAL:,,35",
        ",Summe,35\n\n",
        "TRAILER,2,\n",
        "Total: 2 rows,,\n",
        "Subtotal,3,35\nTotal,3,35\nPrinted by Sales,,\n",
        "Total,3,35\nPrinted by Sales\n",
    ],
)
def test_a_total_is_no_row(desk, footer):
    assert "`totals: skip`" in desk.error(TABLE + footer)
    loaded = desk.load(TABLE + footer, totals="skip")
    assert loaded.rows == ROWS and loaded.result.counts["rows of totals skipped"] >= 1


@pytest.mark.parametrize("last", ["Total Recall,1,9", "Trailer,1,9", "C,Total,9", "Total,a,b"])
@pytest.mark.parametrize("totals", ["fail", "skip"])
def test_a_last_row_that_is_no_total_stays(desk, last, totals):
    assert len(desk.load(f"{TABLE}{last}\n", totals=totals).rows) == 3


def test_a_total_may_be_kept(desk):
    assert desk.load(f"{TABLE}Total,3,35\n", totals="keep").rows == [*ROWS, ("Total", 3, 35)]


@pytest.mark.parametrize("rows", [0, 2, 300_000])
@pytest.mark.parametrize("settings", [{"totals": "skip"}, {"skip_last_rows": 2}], ids=str)
def test_a_footer_decides_no_type(desk, rows, settings):
    table = "id,amount\n" + "".join(f"{n},1\n" for n in range(rows + 1))
    loaded = desk.load(f"{table}Total,{rows + 1}\nEnd of report\n", **settings)
    assert sorted(loaded.column("id")) == list(range(rows + 1))


def test_a_total_below_a_sheet(desk):
    book = openpyxl.Workbook()
    for row in [("sku", "qty", "amount"), *ROWS, (), ("Total", 3, 35), ("Printed by Sales",)]:
        book.active.append(row)
    book.save(path := desk.folder / "t.xlsx")
    assert "row 5 starts with 'Total'" in desk.error(path)
    assert desk.load(path, totals="skip").rows == desk.load(path, skip_last_rows=2).rows == ROWS
