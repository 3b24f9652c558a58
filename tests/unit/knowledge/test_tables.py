"""table-fields and table-query."""

import contextlib
import random
import sqlite3

import pytest

from taskyard import ToolError
from taskyard.testing import call_tool
from taskyard_knowledge.tables import databases

CLEAN = "id,region,amount\n007,North,1200.10\n008,Süd,0.20\n009,north,0.20\n"
SUM = [{"op": "sum", "field": "amount"}]


def database(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",", ", ").replace("\n", ",\n"),
        CLEAN.replace("1200.10", '"$1,200.10"'),
        "Orders,,\n" + CLEAN,
        CLEAN.replace("009", "id,region,amount\n009"),
        CLEAN + "Total,,1200.50\n",
    ],
)
async def test_a_file_reads_the_same_however_it_was_saved(query, saved):
    assert (await query(saved, select=["id"]))["rows"] == [{"id": "007"}, {"id": "008"}, {"id": "009"}]
    assert (await query(group_by=["Region"], aggregate=SUM))["rows"] == [
        {"region": "North", "sum_amount": 1200.3},
        {"region": "Süd", "sum_amount": 0.2},
    ]


@pytest.mark.parametrize(
    ("cells", "total"),
    [
        (["(5.50)", "10", "N/A", ""], 4.5),
        (["1.234", "2,5"], 1236.5),
        (["1.234", "2.5"], 3.734),
        (["9007199254740993", "2"], "9007199254740995"),
    ],
)
async def test_sums_are_exact(query, cells, total):
    output = await query("k;amount\n" + "".join(f"a;{cell}\n" for cell in cells), aggregate=SUM)

    assert output["rows"] == [{"sum_amount": total}]


async def test_one_field_with_decimal_commas(query):
    assert (await query("amount\n1,5\n2,25\n", aggregate=SUM))["rows"] == [{"sum_amount": 3.75}]


@pytest.mark.parametrize(
    ("content", "input", "cause"),
    [
        ("k;amount\na;1.234\n", {"aggregate": SUM}, "may be 1.234 or 1234"),
        ('k,amount\n"1,2",1.234\n', {"aggregate": SUM}, "may be 1.234 or 1234"),
        ("k,amount\na,$5\nb,€5\n", {"aggregate": SUM}, "mixes"),
        ("k,amount\na,5\nb,6\nc,about 7\n", {"aggregate": SUM}, "'about 7' is not a number"),
        ("k,amount\na,5\nb,10\nc,tbd\n", {"sort": [{"field": "amount"}]}, "cannot be sorted"),
        ("k,amount\na,5\nb,1,200\n", {}, "Line 3 has 3 cells under 2 headings"),
        ('k,amount\na,5\n"b,6\nc,7\n', {}, "Line 3 is not valid CSV"),
        ("k,day\na,01/02/2025\n", {"where": [{"field": "day", "op": ">", "value": "2025"}]}, "2030-01-31"),
        ("1,2\n3,4\n", {}, "no row of headings"),
        ("", {}, "no row of headings"),
        (CLEAN, {"select": ["amont"]}, "Did you mean 'amount'. Its fields are: id, region, amount"),
        (CLEAN, {"aggregate": [{"op": "sum", "field": "id"}]}, "id is text"),
        (CLEAN, {"where": [{"field": "amount", "value": "1; DROP TABLE t"}]}, "is not one"),
        (CLEAN, {"where": [{"field": "id", "op": "in", "value": "007"}]}, "needs a list"),
        (CLEAN, {"aggregate": SUM, "sort": [{"field": "amount"}]}, "Its fields are: sum_amount"),
        (CLEAN, {"table": "../t.csv"}, "The tables are: t.csv"),
    ],
)
async def test_what_could_give_a_wrong_number_is_refused(query, content, input, cause):
    with pytest.raises(ToolError, match=cause) as raised:
        await query(content, **input)

    assert raised.value.code == "invalid_input"


async def test_short_rows_and_repeated_headings(query):
    output = await query("k,amount,Amount,\na,1,2,x\nb,3\n")

    assert output["rows"] == [
        {"k": "a", "amount": 1, "Amount 2": 2, "column 4": "x"},
        {"k": "b", "amount": 3, "Amount 2": None, "column 4": None},
    ]
    assert "line 3" in output["notice"]


@pytest.mark.parametrize("days", ["14/01/2025 03/02/2025", "1/14/2025 2/3/2025", "14-Jan-2025 3-Feb-2025"])
async def test_days_that_can_be_read_in_one_way_are_dates(query, days):
    output = await query("\n".join(["day", *days.split()]))

    assert output["rows"] == [{"day": "2025-01-14"}, {"day": "2025-02-03"}]


async def test_a_firm_called_total_is_data(query):
    assert (await query("firm,amount\nBP,5\nTotal,7\n", aggregate=SUM))["rows"] == [{"sum_amount": 12}]


@pytest.mark.parametrize(
    ("field", "op", "value", "kept"),
    [
        ("at", "<=", "2025-01-31", "ab"),
        ("at", "=", "2025-02", "c"),
        ("at", "!=", 2025, "d"),
        ("at", "=", None, "d"),
        ("n", ">", 9, "bc"),
        ("n", "in", [9, "10.0"], "ab"),
        ("k", "contains", "A", "a"),
        ("k", "=", "z", ""),
    ],
)
async def test_filters(query, field, op, value, kept):
    content = "k,at,n\na,2025-01-01,9\nb,2025-01-31 18:00,10\nc,2025-02-01T00:00,100\nd,,\n"
    output = await query(content, where=[{"field": field, "op": op, "value": value}])

    assert "".join(row["k"] for row in output["rows"]) == kept


async def test_it_agrees_with_sqlite_and_leaves_the_file_alone(query, folder):
    chance = random.Random(7)
    rows = [f"('g{chance.randrange(9)}', {chance.choice(['NULL', chance.randrange(-99, 999)])})" for _ in range(300)]
    path = folder / "a b?.db"
    database(path, f'CREATE TABLE "o""x" (g TEXT, n INT); INSERT INTO "o""x" VALUES {",".join(rows)};')
    before = path.read_bytes()

    output = await query(
        table='o"x',
        where=[{"field": "g", "op": "!=", "value": "g3"}],
        group_by=["g"],
        aggregate=[{"op": "count"}, *({"op": op, "field": "n"} for op in ("count", "distinct", "sum", "min", "avg"))],
        sort=[{"field": "sum_n", "descending": True}],
        limit=5,
    )

    with contextlib.closing(sqlite3.connect(path)) as connection:
        expected = connection.execute(
            'SELECT g, count(*), count(n), count(DISTINCT n), sum(n), min(n), avg(n) FROM "o""x" '
            "WHERE g != 'g3' GROUP BY g ORDER BY 5 DESC LIMIT 5"
        ).fetchall()
    assert [tuple(row.values()) for row in output["rows"]] == [
        (*row[:-1], pytest.approx(row[-1], rel=1e-13)) for row in expected
    ]
    assert "the first 5 of 8 rows" in output["notice"]
    assert (path.read_bytes(), list(folder.iterdir())) == (before, [path])


async def test_a_view_that_never_ends_is_stopped(query, folder, monkeypatch):
    monkeypatch.setattr(databases, "_READ_SECONDS", 0.2)
    endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT count(*) FROM c"
    database(folder / "a.db", f"CREATE VIEW t AS {endless};")

    with pytest.raises(ToolError, match="takes over"):
        await query()


async def test_fields_take_any_request_and_follow_the_folder(by_keywords, folder):
    async def fields(request):
        return await call_tool(by_keywords, "table-fields", {"query": request})

    assert (await fields("anything"))["tables"] == []
    (folder / "a.csv").write_text("name,age\nAda,36\n")
    (folder / "t.csv").write_text(CLEAN)
    (folder / "broken.db").write_text("not a database" * 20)

    output = await fields("what is the amount for each region?")
    assert output["tables"] == [{"table": "t.csv", "rows": 3}, {"table": "a.csv", "rows": 1}]
    assert [(each["field"], each["type"]) for each in output["fields"][:3]] == [
        ("id", "text"),
        ("region", "text"),
        ("amount", "number"),
    ]
    assert "broken.db: SQLite says" in output["skipped"]
    (folder / "a.csv").write_text("name,age\nAda,36\nBo,7\n")
    assert (await fields("a.csv"))["tables"] == [{"table": "a.csv", "rows": 2}]
