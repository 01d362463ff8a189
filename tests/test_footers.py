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
        "Total,3,35\nAverage,1.5,17.5\nCount,2,2\n",
        "Subtotal,,35\nVAT 20%,,7\nTotal,,42\n",
        "Total: Account,3,35\n",
        "Total for January,3,35\n",
        "TOTAL (2 rows),,\n",
        "Total sales,,$35.00\n",
        ",3,35\n",
        "TRAILER,2\n",
        "\nConfidential,,\nDo not pass on,,\n",
    ],
)
def test_a_total_is_no_row(desk, footer):
    assert "`totals: skip`" in desk.error(TABLE + footer)
    loaded = desk.load(TABLE + footer, totals="skip")
    assert loaded.rows == ROWS and loaded.result.counts["rows of totals skipped"] >= 1


@pytest.mark.parametrize(
    "last",
    ["Total Recall,1,9", "Trailer,1,9", "Average,1,9", ",1,9", "Cod,,"],
)
@pytest.mark.parametrize("totals", ["fail", "skip"])
def test_a_last_row_that_is_no_total_stays(desk, last, totals):
    assert len(desk.load(f"{TABLE}{last}\n", totals=totals).rows) == 3


@pytest.mark.parametrize("last", ["C,Total,9", "Total,a,b"])
def test_the_word_alone_stops_no_table(desk, last):
    assert len(desk.load(f"{TABLE}{last}\n").rows) == 3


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


@pytest.mark.parametrize("label", ["Total sales", ""])
def test_a_large_files_sum_is_a_total(desk, label):
    table = "id,amount\n" + "".join(f"item {n:020},2\n" for n in range(700_000))
    assert "`totals: skip`" in desk.error(f"{table}{label},1400000\n")
    assert desk.load(f"{table}{label},2\n").result.rows == 700_001


@pytest.mark.parametrize("filler", [0, 700_000])
@pytest.mark.parametrize("label", ["EU Total", "Subtotal", "Total for EU"])
def test_subtotals_are_not_left_among_the_rows(desk, label, filler):
    others = f"{'US':20},0\n" * filler
    report = f"region,amount\nEU,1\nEU,2\n{label},3\n{others}US,4\nGrand Total,7\n"
    assert "line 4 looks like a subtotal" in desk.error(report, totals="skip")
    loaded = desk.load(report, totals="keep", filter="region NOT ILIKE '%total%'")
    assert sum(loaded.column("amount")) == 7


def test_a_report_that_ends_with_a_subtotal(desk):
    report = "region,amount\nEU,1\nEU Total,1\nUS,2\nUS,4\nUS Total,6\n"
    assert "line 6 looks like a subtotal" in desk.error(report)


def test_a_footer_of_another_width_is_named_as_one(desk):
    assert "`skip_last_rows: 2`" in desk.error(f"{TABLE}Exported,2025-01-31\nPage 1\n")
    assert "skip_last_rows" not in desk.error(f"{TABLE}Exported,2025-01-31\nC,1,1\n")


def test_a_row_with_no_name_is_a_total_only_by_all_its_figures(desk):
    table = "rep,calls,refunds\nAnn,12,1\nBob,30,1\n,19,2\n"
    assert len(desk.load(table).rows) == 3
    assert len(desk.load(f"{table}Total,61,4\n", totals="skip").rows) == 3
    assert len(desk.load("name,vip\na,0\nb,1\nc,0\n,1\n").rows) == 4


def test_a_row_that_is_named_total_is_not_skipped_with_the_total(desk):
    table = "company,country,sales\nShell,UK,380\nTotal,FR,260\nTotal,,640\n"
    assert "line 3 looks like a subtotal" in desk.error(table, totals="skip")
