"""Workbooks, as XlsxWriter saves them."""

import io
import zipfile
from datetime import datetime

import pytest
import xlsxwriter
import xlwt

from rankband.errors import InvalidArgument
from rankband_cli.importing import workbook

from support.importing import read

HEADER = ["name", "pts"]
DAY_SECONDS = 86_400


def book(hidden=(), options=None, **sheets):
    """A cell is a value, or a value and its number format."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, **(options or {})}) as written:
        for name, rows in sheets.items():
            sheet = written.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, shown = cell if isinstance(cell, tuple) else (cell, "General")
                    if value == "#DIV/0!":
                        sheet.write_formula(row, column, "=1/0", None, value)
                    elif value is not None:
                        sheet.write(row, column, value, written.add_format({"num_format": shown}))
            if name in hidden:
                sheet.hide()
    return file.getvalue()


@pytest.mark.parametrize("date_1904", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_workbook_gives_the_same_board_as_csv(rankband, tmp_path, date_1904):
    day, evening = (
        (datetime.fromisoformat(text), "d/m/yy h:mm") for text in ("2026-04-03", "2026-04-03 18:30")
    )
    results = [
        [],
        [None, "Spring cup"],
        [None, "Day", "Name ", "Pts"],
        [None, day, "007", (1234.5, "#,##0.00")],
        [],
        [None, evening, 7, 0.1 + 0.2],
        [None, evening, "Zoé", "1,5"],
        [None, None, "Total", 1236.3],
    ]
    saved = book(["Old"], {"date_1904": date_1904}, About=[["x"]], Cup=results, No=[], Old=results)
    (tmp_path / "x.xlsx").write_bytes(saved)
    (tmp_path / "x.csv").write_text(
        "day,name,pts\n2026-04-03,007,1234.5\n2026-04-03 18:30,7,0.3\n2026-04-03 18:30,Zoé,1.5"
    )

    def run(board, suffix):
        columns = "--player", "name", "--points", "pts", "--time", "day"
        return rankband("import", board, tmp_path / f"x.{suffix}", *columns)

    boards = [f"{suffix}-{date_1904}".lower() for suffix in ("xlsx", "csv")]
    for board in boards:
        rankband("create", board, "--decimals", 2, "--time-zone", "Europe/Paris")
    assert run(boards[0], "xlsx").stderr == "row 8: left out as a totals row ('Total')\n"
    assert "3 added" in run(boards[1], "csv").stdout
    assert rankband("export", boards[0]).stdout == rankband("export", boards[1]).stdout
    assert "0 added, 3 already recorded" in run(boards[0], "csv").stdout


def test_cells_by_their_type():
    rows = [
        HEADER,
        [999_999_999_999_999, 1.234],
        ["76561197960287931", "9007199254740.993"],
        [True, 0],
        HEADER,
        [76561197960287931, 1],
        ["a", 2**53],
        ["#DIV/0!", 1],
        ["a", "#DIV/0!"],
        [(46_000, "d-mmm"), 1],
        ["a", (0.001, "mm:ss.0")],
    ]
    found = read(book(A=rows), "xlsx", decimals=3)
    assert found.scores == [("9" * 15, 1_234), ("76561197960287931", 2**53 + 1), ("TRUE", 0)]
    causes = ["rounded", "rounded", "error", "error", "is a date", "--score-format duration"]
    assert [line for line, _ in found.failed] == list(range(6, 12))
    assert all(cause in said for cause, (_, said) in zip(causes, found.failed, strict=True))


def old_book(rows):
    written, file = xlwt.Workbook(), io.BytesIO()
    sheet = written.add_sheet("A")
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            value, shown = cell if isinstance(cell, tuple) else (cell, "General")
            if value is not None:
                sheet.write(row, column, value, xlwt.easyxf(num_format_str=shown))
    written.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "save", [lambda rows: book(A=rows), pytest.param(old_book, marks=pytest.mark.long)]
)
def test_an_id_is_what_its_format_shows(save):
    clear = [(7, "000"), 7, (1234, "000"), (8, "[Red]00_)"), (9, "#,##0"), (0, "00"), (5, "@")]
    unclear = [(7, '"P"000'), (7, "0.00"), (1234, "#,##0"), (7.5, "000"), (1234, "00 00")]
    rows = [[None, one, (1.25, "0.0"), (3, "00")] for one in clear + unclear]
    found = read(save([[], [None, *HEADER, "m"], [], *rows]), "xlsx", decimals=2, match="m")
    assert found.scores == [(one, 125) for one in ("007", "7", "1234", "08", "9", "00", "5")]
    assert set(found.ids) == {"03"}
    assert [line for line, _ in found.failed] == list(range(11, 16))
    assert """'7 as "P"000' is a number that the workbook shows in""" in found.failed[0][1]


@pytest.mark.long
def test_an_id_is_what_an_open_document_shows():
    def row(*cells, repeats=1):
        start = f'<table:table-row table:number-rows-repeated="{repeats}">'
        return f"{start}{''.join(cells)}</table:table-row>"

    def cell(text, value=None, repeats=1):
        kind = '"string"' if value is None else f'"float" office:value="{value}"'
        start = f'<table:table-cell table:number-columns-repeated="{repeats}"'
        return f"{start} office:value-type={kind}><text:p>{text}</text:p></table:table-cell>"

    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        row(gap, repeats=3),
        row(gap, cell("pts"), cell("name")),
        row(gap, cell("007", 7, repeats=2), repeats=2),
        row(gap, cell("1", 1), cell("7", 7)),
        row(gap, cell("2.0", 2), cell("P07", 7)),
    ]
    sheets = {"Other": row(cell("01", 1, repeats=9), repeats=9), "A": "".join(rows)}
    tables = "".join(f'<table:table table:name="{n}">{s}</table:table>' for n, s in sheets.items())
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        body = f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
        archive.writestr(
            "content.xml", f"<office:document-content {spaces}>{body}</office:document-content>"
        )
    assert read(file.getvalue(), "xlsx").scores == [("007", 7), ("007", 7), ("7", 1), ("P07", 2)]


def test_time_cells_are_durations_unless_they_may_be_minutes_taken_for_hours():
    times = [
        (120, "mm:ss"),
        (83.456, "mm:ss.000"),
        (59.9, "ss.0"),
        # Typed as 1:24.
        (5_040, "h:mm"),
    ]
    rows = [HEADER, *(["a", (seconds / DAY_SECONDS, shown)] for seconds, shown in times)]
    long = [HEADER, ["a", (90_003.004 / DAY_SECONDS, "[h]:mm:ss.000")], rows[-1]]
    saved = book(Laps=[*rows, ["b", "1:24"], ["c", 61.25], ["d", "DNF"], ["e"]], Long=long)
    found = read(saved, "xlsx", "laps", decimals=3, is_duration=True)
    assert [units for _, units in found.scores] == [120_000, 83_456, 59_900, 84_000, 61_250]
    assert [line for line, _ in found.unscored] == [8, 9]
    [(line, cause)] = found.failed
    assert (line, "has 1:24:00, which may have been typed to mean 1:24" in cause) == (5, True)
    found = read(saved, "xlsx", "Long", decimals=3, is_duration=True)
    assert found.scores == [("a", 90_003_004), ("a", 5_040_000)]


def test_a_date_cell_needs_no_time_format():
    rows = [[*HEADER, "at"], ["a", 1, (46_115, "d/m/yy")], ["b", 1, "03/04/2026"]]
    found = read(book(A=rows), "xlsx", time="at", time_format="%d/%m/%Y")
    assert [one.played_at.ToJsonString() for one in found.events] == ["2026-04-03T00:00:00Z"] * 2


@pytest.mark.parametrize(
    ("content", "sheet", "cause"),
    [
        (book(A=[HEADER], B=[HEADER]), None, "'A', 'B'; choose one with --sheet"),
        (book(A=[HEADER]), "B", "no such sheet, only 'A'"),
        (book(A=[["Cup"], ["name", "score"]]), None, "named 'pts'; the header seems to be 'name'"),
        (book(A=[HEADER])[:-200], None, "not a workbook"),
        (b"name,pts\n", None, "not a workbook"),
    ],
    ids=range(5),
)
def test_what_is_refused_whole(content, sheet, cause):
    with pytest.raises(InvalidArgument, match=cause):
        read(content, "xlsx", sheet)


def test_a_small_file_that_unpacks_to_much_is_refused(monkeypatch):
    file = io.BytesIO(book(A=[HEADER]))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * (2 << 20))
    monkeypatch.setattr(workbook, "UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InvalidArgument, match="unpacks to more than 1 MiB"):
        read(file.getvalue(), "xlsx")


def test_a_small_file_that_takes_much_memory_is_stopped(monkeypatch):
    """calamine keeps every cell between the first and the last."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as written:
        sheet = written.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write(1_000_000, 90, "stray")
    monkeypatch.setattr(workbook, "MEMORY_BYTES", 64 << 20)
    with pytest.raises(InvalidArgument, match="more than 64 MiB of memory; save the sheet as CSV"):
        read(file.getvalue(), "xlsx")
