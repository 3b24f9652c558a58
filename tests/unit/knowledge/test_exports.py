"""CSV files as banks, brokers, shops and statistics offices export them. In a case's text, " / " ends a line."""

import random
import tracemalloc
import unicodedata
from decimal import Decimal

import pytest

from taskyard import ToolError
from taskyard.testing import call_tool

SUM = [{"op": "sum", "field": "amount"}]


def lines(text):
    return text.replace(" // ", "\n\n").replace(" / ", "\n") + "\n"


def column(cells, name="amount"):
    return f"k;{name}\n" + "".join(f"r{i};{cell}\n" for i, cell in enumerate(cells.split("|")))


async def sum_and_count(query, text, field="amount"):
    output = await query(lines(text), aggregate=[{"op": "sum", "field": field}, {"op": "count"}])
    return *output["rows"][0].values(), output.get("notice", "")


@pytest.mark.parametrize(
    ("text", "total", "count"),
    [
        ('fund,units,amount / A,3,"$2,000.00" / B,4,$10.25 / Portfolio Total,--,"$2,010.25"', 2010.25, 2),
        ("k,amount / a,10 / b,5 / Total for March,15", 15, 2),
        ("k,amount / a,10 / b,5 / TOTAL (2 items):,15", 15, 2),
        ("k,amount / a,10 / b,5 / **Total**,15", 15, 2),
        ("k,amount / a,10 / b,5 / ,15", 15, 2),
        ("k,amount / a,10 / b,-10 / Total,0", 0, 2),
        ("k,amount / a,10 / Total,10", 10, 1),
        ("k,amount / a,10 / b,5 / Net total,15 / Total incl. VAT,18", 15, 2),
        ("day,k,amount / 2030-01-15,a,10.25 / 2030-01-16,b,5 / 2030-01-31,Total January,15.25", 15.25, 2),
        ("k,amount / a,10 / b,5 / Total: 15", 15, 2),
        ("k,amount / a,100 / b,50 / Grand Total,175", 150, 2),
        ("k,amount / a,10 / b,20 / Subtotal,30 / Discount,-5 / Amount due,25", 25, 3),
        ("k,amount / Total,15 / a,10 / b,5", 15, 2),
        ("k,amount / All regions,15 / a,10 / b,5", 15, 2),
        ("k,amount / a,10 / b,5 / ---,--- / Total,15 / Average,7.5 / Count,2", 15, 2),
        *(
            (f"k;amount / a;10,5 / b;5 / {word};15,5", 15.5, 2)
            for word in ("Summe", "Итого", "合计", "Razem", "Totaal")
        ),
        ("day;k;amount / 18.03.2030;a;10,50 / 19.03.2030;b;5,00 / 31.03.2030;Summe;15,50", 15.5, 2),
        ("day,k,amount / 2030-01-15,a,10 / 2030-01-16,b,5 / Total,,15", 15, 2),
        ("day,k,amount / 2030-01-15,a,10.25 / 2030-01-16,b,5 / ,Net movement,15.25", 15.25, 2),
        ("id,k,amount / 1,a,10 / 2,b,5 / Total,2 items,15", 15, 2),
        ("k,price,amount / a,2,10 / b,1,5 / Total,1.5,15", 15, 2),
        ("k,amount,unit / a,10,EUR / b,5,EUR / Total,15,EUR", 15, 2),
        ("k,amount / a,1 / b,2 / Subtotal,3 / c,4 / Subtotal,4 / Grand Total,7", 7, 3),
        ("k,amount / a,10 / b,20 / Subtotal,30 / VAT,6 / Total,36", 36, 3),
        ("g,k,amount / N,a,1 / N,b,2 / N Total,,3 / S,c,4 / S Total,,4 / Grand Total,,7", 7, 3),
        ("g,k,amount / N,a,1 / N,b,2 / N,Total,3 / S,a,4 / S,b,5 / S,Total,9", 12, 4),
        ("k,amount / a,1 / b,2 / Total x,3 / c,4 / d,5 / Total y,9 / e,6 / Total z,6 / Total y and z,15", 18, 5),
        ("g,k,amount / N total,,3 / N,a,1 / N,b,2 / S total,,9 / S,c,4 / S,d,5", 12, 4),
        ("year,sex,amount / 2029,Total,30 / 2030,Total,34 / 2029,F,16 / 2030,F,18 / 2029,M,14 / 2030,M,16", 64, 4),
        ("k,amount / a,333.3 / b,333.3 / c,333.3 / Total,1000.0", 999.9, 3),
        ("k,amount / Total Wine,10 / BP,5 / Total,15", 15, 2),
        ("k,units,amount / a,1,10 / b,2,5 / Total,,99", 15, 2),
        ("day,k,amount / 2030-01-01,Opening balance,100 / 2030-01-15,a,-10 / 2030-01-31,Closing Balance,90", -10, 1),
        ("k;amount / Alter Kontostand am 01.03.2030;9,00 / a;1,00 / b;2,00 / Neuer Kontostand;12,00", 3, 2),
        ("k,amount / Previous balance,100 / a,10 / b,5 / New balance,115", 15, 2),
    ],
)
async def test_totals_and_balances_are_left_out_and_named(query, text, total, count):
    *figures, notice = await sum_and_count(query, text)

    assert figures == [total, count]
    assert "left out" in notice


@pytest.mark.parametrize(
    ("text", "total", "says"),
    [
        ("k,amount / BP,5 / Total,7 / Shell,1", 13, "line 3 (Total, 7)"),
        ("id,k,amount / 1,BP,5 / 2,Shell,6 / 3,Total,7", 18, "line 4"),
        ("k,units,amount / BP,1,5 / Shell,1,6 / Total,2,7", 18, "line 4"),
        ("day,k,amount / 2030-01-15,BP,10 / 2030-01-16,Esso,20 / 2030-01-17,Total,30 / 2030-01-18,BP,1", 61, "line 4"),
        ("id,k,amount / A7,BP,10 / A9,Esso,20 / B2,Total,30", 60, "line 4"),
        ("k,amount / a,5 / Total Wine,5 / b,1", 11, ""),
        ("k,amount / a,5 / Total Stock Market Fund,9 / New Balance,70 / TotalEnergies,14 / b,1", 99, ""),
        ("k,phone,amount / a,555,5 / b,556,6 / Total Wine,,9", 20, "line 4"),
        ("k,amount / Total Wine,5 / Total Wine,5 / Total Wine,7 / BP,1", 18, ""),
        ("k,phone,amount / a,x,5 / b,y,6 / Total,,20 / c,z,1", 32, "line 4"),
        ("sku,amount / A1,5 / A2,6 / SUM-1,11 / A4,3", 25, ""),
        ("k,amount / a,5 / Note: refund,6", 11, ""),
        ("day,k,amount / 2030-01-15,BP,50 / 2030-01-15,Total,50 / 2030-01-16,BP,1", 101, "line 3"),
        ("k,amount / Good,5 / Poor,7 / Average,9", 21, ""),
        ("k,amount / a,5 / ,9 / b,1", 15, ""),
        ("k,amount / a,10 / b,20 / c,30", 60, ""),
        ("k,amount / Asia,410 / Europe,75 / Africa,120 / World,605", 1210, "not labelled as a total: line 5"),
        ("k,amount / Closing balance,5 / Closing balance,6 / Closing balance,8", 19, ""),
    ],
)
async def test_a_record_that_only_looks_like_a_total_counts(query, text, total, says):
    found, _, notice = await sum_and_count(query, text)

    assert found == total
    assert says in notice if says else not notice


@pytest.mark.parametrize("seed", range(20))
async def test_a_report_with_subtotals_sums_as_its_records_do(query, seed):
    chance, rows, total = random.Random(seed), ["day,payee,amount"], 0
    for month in range(1, chance.randrange(2, 6)):
        cents = [chance.randrange(-9_999, 99_999) for _ in range(chance.randrange(1, 6))]
        payees = ["BP", "Total", "Total Wine", "New Balance"]
        rows += [f"2030-0{month}-1{i},{chance.choice(payees)},{Decimal(n) / 100}" for i, n in enumerate(cents)]
        rows.append(f"{chance.choice(['Subtotal,', ',Total', 'Month total,'])},{Decimal(sum(cents)) / 100}")
        total += sum(cents)

    assert (await sum_and_count(query, " / ".join([*rows, f"Total,,{Decimal(total) / 100}"])))[0] == total / 100


@pytest.mark.parametrize(
    "text",
    [
        "Statement / Account:,1234 / Period:,March // day,k,amount / 2030-01-15,a,10 / 2030-01-16,b,5",
        "Account,1234 / Owner,Ada / day,k,amount / 2030-01-15,a,10 / 2030-01-16,b,5",
        "Account:,1234 // k,amount / a,10 / b,5",
        "Bank, Inc. / March, 2030 / k;amount / a;10,0 / b;5,0",
        "One / Two / Three / Four / Five / k,amount / a,10 / b,5",
        "Sales // amount / 10 / 5",
        "k,amount / a,10 / b,5 // Figures are provisional",
        "k,amount / a,10 / b,5 / Source: Statistics Office, 2030",
        "k,amount / a,10 / b,5 / * Provisional, rounded, and subject to change",
        'k,g,amount / a,x,10 / b,y,5 // Footnotes: / 1,"These are the words of a note." / How to cite: Office',
        "day,k,g,amount / 2030-01-15,a,x,10 / 2030-01-16,b,y,5 // Transactions,2",
        "day,k,amount / January / 2030-01-15,a,10 / February / 2030-02-16,b,5",
        "k,amount / a,10 / # checked / b,5",
        "k,amount / a,10 // K,Amount / b,5",
        "```csv / k,amount / a,10 / b,5 / ```",
        "Sure, here it is: / ``` / k,amount / a,10 / b,5 / ``` / Tell me, if you need more.",
        "~~~ / sep=; / k;amount / a;10 / b;5",
        "sep=;;; / k;amount / a;10 / b;5",
        "| k | amount | / |---|---:| / | a | 10 | / | b | 5 |",
        "k,amount // a,10 // b,5",
        "Account A / k,amount / a,10 / Account Total,10 // Account B / k,amount / b,5 / Account Total,5",
        'k,amount / "The first of two long names of things",10 / b,5 / These figures are rounded to whole units.',
    ],
)
async def test_titles_notes_and_fences_are_no_rows(query, text):
    assert (await sum_and_count(query, text))[:2] == (15, 2)


async def test_a_fence_in_a_cell_stays(query):
    output = await query('k,text\na,"Run:\n```\nls\n```\n"\nb,none\n')

    assert [row["text"] for row in output["rows"]] == ["Run:\n```\nls\n```", "none"]


@pytest.mark.parametrize(
    ("text", "fields", "count"),
    [
        ("02.05.2030;Tea;-3,20;EUR / 03.05.2030;Bus;-2,00;EUR", "column 1|column 2|column 3|column 4", 2),
        (
            '"01/15/2030","-4.50","*","","Tea" / "01/16/2030","9.00","*","7","Pay"',
            "column 1|column 2|column 3|column 4|column 5",
            2,
        ),
        ("2030-01-15,10 / 2030-01-16,5", "column 1|column 2", 2),
        ("2030-01-15,pending / 2030-01-16,5 / 2030-01-17,6", "column 1|column 2", 3),
        ("1,2,3 / 4,5,6", "column 1|column 2|column 3", 2),
        ("Tea,3.20", "column 1|column 2", 1),
        ("Tea,3 / Bus,2", "column 1|column 2", 2),
        ("Ada,London / Bo,Paris / Cy,London", "column 1|column 2", 3),
        ("INV-1,Acme,Paid / INV-2,Bolt,Open", "column 1|column 2|column 3", 2),
        ("2030-01-15,Opened,, / 2030-01-16,Rent,700,5", "column 1|column 2|column 3|column 4", 2),
        ("Cash,-- / AAA,700 / BBB,5", "column 1|column 2", 3),
        ("10 / 5", "column 1", 2),
        ("My bank / Tea,3,x / Bus,2,y", "column 1|column 2|column 3", 2),
        ("region,2029,2030 / N,10,20 / S,5,7", "region|2029|2030", 2),
        (",2029,2030 / N,10,20 / S,5,7", "column 1|2029|2030", 2),
        ("k,2030-01-31,2030-02-28 / N,10,20 / S,5,7", "k|2030-01-31|2030-02-28", 2),
        ("id,1,2 / 7,10,20 / 9,5,7", "id|1|2", 2),
        ("name,city / Ada,London / Bo,Paris", "name|city", 2),
        (",name,city / x,Ada,London / y,Bo,Paris", "column 1|name|city", 2),
        ("k,amount", "k|amount", 0),
        ("k,amount / a,unknown / b,5 / c,6", "k|amount", 3),
        ("k,weight,height / ,(kg),(cm) / a,70,180", "k|weight (kg)|height (cm)", 1),
        (",Sales,,Costs, / k,Q1,Q2,Q1,Q2 / a,1,2,3,4", "k|Sales Q1|Sales Q2|Costs Q1|Costs Q2", 1),
        ("k,Sales, / ,2029,2030 / a,1,2", "k|Sales 2029|Sales 2030", 1),
        ("k,amount,n / ,$,- / a,1,2", "k|amount|n", 1),
        ("time,heat / s,°C / 0,21.5 / 1,22", "time|heat", 2),
        ("n,n,n 2 / 1,2,3", "n|n 3|n 2", 1),
    ],
)
async def test_headings_are_found_or_the_fields_are_numbered(query, text, fields, count):
    output = await query(lines(text))

    assert output["total"] == count
    assert not count or "|".join(output["rows"][0]) == fields
    assert ("fields are numbered" in output.get("notice", "")) == fields.startswith(
        "column 1|column 2"
    ) or "|" not in fields


async def test_a_second_table_in_a_file_is_one_of_its_own(query):
    text = "fund,units,amount / A,1,10 / B,2,5 / C,2,1 // day,kind,fund,amount / 2030-01-15,Buy,A,7"
    total, count, notice = await sum_and_count(query, text)

    assert (total, count) == (16, 3)
    assert "t.csv (line 6)" in notice
    assert (await query(table="t.csv (line 6)", aggregate=SUM))["rows"] == [{"sum_amount": 7}]


@pytest.mark.parametrize(
    ("cells", "total"),
    [
        ("10.50-|20.00", 9.5),
        ("($1,000.50)|$(2.00)|-$3|$-4|$ 2,000", 990.5),
        ("\u22121 000,50 €|2\u202f000,75\xa0EUR|\u20131,00 €", 999.25),
        ("CHF 1'200.50|CHF 12.\u2013", 1212.5),
        ("R$ 1.200,50|R$ 3,00", 1203.5),
        ("1 200,50 zł|3,00 zł", 1203.5),
        ("₹1,23,456.50|₹1", 123457.5),
        ("$1,200|$5", 1205),
        ("100.00 CR|30.00 DR|0.00", 70),
        ("100.00|30.00CR", 70),
        ("100.00|30.00 Dr", 70),
        ("100,00 H|30,00 S", 70),
        ("12,5 %|-2,5 %|0", 10),
        ("+000012.50|-000002.00", 10.5),
        ("'-5.00|7", 2),
        ("\uff11\uff12\uff0e\uff15|1", 13.5),
        ("1.5E+3|2.5e2", 1750),
        ("5|--|\u2014|..|...|:|n.a.|N/A|NULL|\\N|[x]|$ -|#DIV/0!|7", 12),
        ("0.1000000000000000000000000000000001|(0.1)", "0.0000000000000000000000000000000001"),
    ],
)
async def test_amounts(query, cells, total):
    found = (await query(column(cells), aggregate=SUM))["rows"][0]["sum_amount"]

    assert Decimal(str(found)) == Decimal(str(total))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("5%|0.07", "percentages and plain numbers"),
        ("5 USD|5 EUR", "mixes"),
        ("5.00 CR|6.00 DR|7.00", "could be either"),
        ("1,200.50|1.200,50", "not a number like the others"),
        ("5|6|<1", "'<1' is not a number"),
        ("5|6|65+", "not a number"),
        ("5|(6|7", "not a number"),
        ("5|-6-|7", "not a number"),
        ("INV 100|INV 101", "amount is text"),
    ],
)
async def test_what_is_not_clearly_an_amount_is_not_summed(query, cells, cause):
    with pytest.raises(ToolError, match=cause):
        await query(column(cells), aggregate=SUM)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ('="007"|\'008|12', ["007", "008", "12"]),
        ("12345678901234567891|12345678901234567892", ["12345678901234567891", "12345678901234567892"]),
        ("+4712345678|+4787654321", ["+4712345678", "+4787654321"]),
        ("NA|None|x", ["NA", "None", "x"]),
        ("1.2.10|1.3.11", ["1.2.10", "1.3.11"]),
        ("12E3|14E5", ["12E3", "14E5"]),
    ],
)
async def test_codes_stay_as_they_are_written(query, cells, values):
    assert [row["amount"] for row in (await query(column(cells)))["rows"]] == values


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1/25/30|2/3/30", "2030-01-25|2030-02-03"),
        ("25.01.30|03.02.99", "2030-01-25|1999-02-03"),
        ("01.02.2030|03.02.2030", "2030-02-01|2030-02-03"),
        ("25-Jan-30|03FEB2030", "2030-01-25|2030-02-03"),
        ("Friday, January 25th, 2030|Sept. 3 2030", "2030-01-25|2030-09-03"),
        ("25. März 2030|3 de diciembre de 2030", "2030-03-25|2030-12-03"),
        ("2030/1/25|2030年2月3日", "2030-01-25|2030-02-03"),
        ("20300125|20300203", "2030-01-25|2030-02-03"),
        ("Jan 2030|2030M02", "2030-01|2030-02"),
        ("1/25/2030 12:05 AM|2/3/2030 1:05:09 PM", "2030-01-25T00:05|2030-02-03T13:05:09"),
        ("2030-01-25 08:00:00 +0000|2030-02-03 09:00:00 UTC", "2030-01-25T08:00:00Z|2030-02-03T09:00:00Z"),
        ("2030-01-25 08:00:00 -0500|2030-02-03T09:00:00-05", "2030-01-25T08:00:00-05:00|2030-02-03T09:00:00-05:00"),
        ("2030-01-25T00:30+01:00|2030-07-03T09:00+02:00", "2030-01-24T23:30:00Z|2030-07-03T07:00:00Z"),
        ("Jan 25, 2030 1:05:09 PM PST|Jul 3, 2030 1:05:09 AM PDT", "2030-01-25T13:05:09 PST|2030-07-03T01:05:09 PDT"),
    ],
)
async def test_dates(query, cells, values):
    output = await query(column(cells, "date"), where=[{"field": "date", "op": ">", "value": "1990"}])

    assert "|".join(row["date"] for row in output["rows"]) == values


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("1/2/30|3/4/30", "'1/2/30' may be 2030-02-01 or 2030-01-02"),
        ("25/1/2030|1/25/2030", "some of its dates have the day first"),
        ("Jan-30|Feb-30", "'Jan-30' is not a date"),
        ("2030-01-25|2030-02-30", "'2030-02-30' is not a date"),
    ],
)
async def test_dates_that_are_in_doubt_are_not_sorted(query, cells, cause):
    with pytest.raises(ToolError, match=cause):
        await query(column(cells, "date"), sort=[{"field": "date"}])


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("k;amount\nŁomża;1\n".encode("cp1250"), "taken for Windows-1252"),
        ("k;amount\nZürich;1\n".encode("cp1252"), "taken for Windows-1252"),
        (column("5.00 CR|6.00"), "a credit (CR) counts as negative"),
        (column("5|#REF!"), "errors, such as #REF!"),
        (column("1.23457E+15|2"), "a spreadsheet rounded"),
        ("k;rate;amount\na;2,5;1.234\n", "'1.234' is read as 1234"),
        ("paid,due,amount\n25/01/2030,01/02/2030,1\n", "'01/02/2030' is read as 2030-02-01"),
        ("currency,amount\nEUR,1\nUSD,2\n", "mix currencies: currency has EUR, USD"),
        ("side,amount\nDebit,1\nCredit,2\n", "mix debits and credits"),
    ],
)
async def test_what_was_assumed_is_said(query, content, says):
    where = [{"field": "due", "op": "!=", "value": None}] if "due" in str(content) else []

    assert says in (await query(content, aggregate=SUM, where=where))["notice"]


async def test_text_is_one_value_in_any_unicode_form(query):
    composed, decomposed = "São Tomé", unicodedata.normalize("NFD", "São Tomé")
    content = f"município,amount\n{composed},1\n{decomposed},2\nSÃO\xa0TOMÉ\u200b,4\nSao Tome,8\n"
    field = unicodedata.normalize("NFD", "município")

    assert [row["sum_amount"] for row in (await query(content, group_by=[field], aggregate=SUM))["rows"]] == [7, 8]
    for op in ("=", "contains"):
        assert (await query(where=[{"field": field, "op": op, "value": decomposed}]))["matched"] == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"k,amount\na\0,10\nbc,5\n", "line 2 has a NUL"),
        (b"k,amount\na\0,10\nb,5\n", "line 2 has a NUL"),
        (b"k,amount\na,10\n\0", "line 3 has a NUL"),
        (b"k,amount\n" + b"a,10\n" * 2_000 + b"\0\0\0\0", "line 2002 has a NUL"),
        (b"k,amount,note\na,5,\nb,6,\nc,1,200,\n", "Line 4 has 4 cells"),
        (b"Tea,3\nBus,2\nRent,1,200\n", "Line 3 has 3 cells where most have 2"),
    ],
)
async def test_a_damaged_file_is_refused_with_its_line(query, content, cause):
    with pytest.raises(ToolError, match=cause):
        await query(content)


@pytest.mark.parametrize(
    ("start", "piece"),
    [("", ","), ("k,amount\n", ","), ("k\n", "a,"), ("", "a"), ("k\n", "\r"), ("", '"\n",' + "," * 50)],
)
async def test_a_huge_row_is_refused_in_little_memory(by_keywords, query, folder, start, piece):
    (folder / "t.csv").write_text(start + piece * (1_200_000 // len(piece)) + "x", newline="")
    tracemalloc.start()
    try:
        with pytest.raises(ToolError) as raised:
            await query()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert raised.value.code == "too_large"
    assert peak < 30_000_000
    assert "t.csv: " in (await call_tool(by_keywords, "table-fields", {"query": ""}))["skipped"]


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ("k,amount / North,30 / Ann,10 / Bob,20 / South,7 / Cy,7 / Grand Total,37", 37),
        ("k,amount / Ann,10 / Bob,10 / North,20 / Cy,7 / South,7 / Total,27", 27),
        ("k,amount / Jan,10 / Feb,21 / Mar,33 / Q1,64 / Apr,11 / May,12 / Jun,14 / Q2,37 / H1,101", 101),
        ("doc,account,amount / 1,A,1000 / 2,A,250- / *,A,750 / 3,B,40 / *,B,40 / **,,790", 790),
        ("k,sex,amount / N,Male,10 / N,Female,12 / N,Both sexes,22 / S,Male,7 / S,Female,9 / S,Both sexes,16", 38),
        ("k;amount / Personal;1000 / davon Überstunden;120 / Miete;500 / Summe;1500", 1500),
        ("k;amount / Insgesamt;100 / davon Männer;60 / davon Frauen;40", 100),
        (
            "day;k;amount / 13.01.2030;a;10,00 / 14.01.2030;b;25,00 / ;Übertrag;35,00 / day;k;amount / ;Übertrag;35,00"
            " / 15.01.2030;c;7,00 / 16.01.2030;d;8,00 / ;Summe;50,00",
            50,
        ),
        (
            "day;k;amount / 02/01/2030;SALDO ANTERIOR;900,00 / 13/01/2030;PIX;-50,00 / 13/01/2030;SALDO DO DIA;850,00"
            " / 14/01/2030;TED;20,00 / 14/01/2030;SALDO DO DIA;870,00",
            -30,
        ),
    ],
)
async def test_rows_that_are_shown_to_repeat_amounts_are_left_out(query, text, total):
    found, _, notice = await sum_and_count(query, text)

    assert found == total
    assert "left out" in notice
    assert "not the sum" not in notice


@pytest.mark.parametrize(
    ("text", "total", "says"),
    [
        ("k,amount / a,10 / b,21 / North,31 / c,7 / d,9 / South,16", 94, "not labelled as a total: lines 4, 7"),
        ("k,amount / England,563 / North,151 / Midlands,110 / South,302 / Wales,31", 1157, "as a total: line 2"),
        ("k,amount / Staff,1000 / of which overtime,120 / Rent,500", 1620, "may be too high: line 3"),
        ("k,amount / Sales,900 / Materials,300 / Gross Profit,600 / Rent,100", 1900, "may be too high: line 4"),
        ("k,q,amount / a,Q1,10 / b,Q1,20 / c,Q1,30", 60, ""),
        ("k,amount / Q1,10 / Q2,20 / Q3,35 / Q4,5", 70, ""),
        ("k,amount / a,50 / b,50 / c,70 / d,70", 240, ""),
        ("k,amount / a,1 / b,1 / c,2 / d,1 / e,2 / f,3 / g,4", 14, ""),
        ("day;k;amount / 13.01.2030;a;10,00 / 14.01.2030;Übertrag;25,00 / 15.01.2030;b;1,00", 36, ""),
        ("k,amount,Soll/Haben / a,8,S / b,25,H", 33, "mix debits and credits"),
        ("k,amount,grade / a,8,C / b,25,D", 33, ""),
        ("k,amount,unit / a,10,kg / b,500,g", 510, "mix units: unit has g, kg"),
        ("k,qty,unit,amount / a,10,kg,3 / b,500,g,4", 7, ""),
        ("k,amount / a,Rp 15.000 / b,Rp 5.500", 20500, "'Rp 15.000' is read as 15000"),
        ("k,amount / a,$3.459 / b,$3.500", 6.959, "'$3.459' is read as 3.459"),
        ("k,amount / a,1.250 / b,2.000", 3.25, ""),
        ("k,amount / a,1.125 / b,2", 3.125, ""),
    ],
)
async def test_a_sum_that_may_mislead_says_why(query, text, total, says):
    found, _, notice = await sum_and_count(query, text)

    assert found == total
    assert says in notice if says else not notice


@pytest.mark.parametrize("cells", ["1.250 / b,25.000 / c,990", "$1.250 / b,$25.000"])
async def test_dots_that_look_like_thousands_are_not_summed_though_commas_separate(query, cells):
    with pytest.raises(ToolError, match=r"may be 1\.250 or 1250"):
        await query(lines(f"k,amount / a,{cells}"), aggregate=SUM)


async def test_a_version_is_no_number(query):
    assert (await query(column("1.1|1.10", "App version"), group_by=["App version"]))["total"] == 2


@pytest.mark.parametrize(
    ("text", "count", "says"),
    [
        ("Ann,Sales,London / Bob,Ops,Paris / Cy,IT,Rome", 2, "If 'Ann' is data"),
        ("Ann,,London / Bob,20,Paris / Cy,30,Rome", 2, "If 'Ann' is data"),
        ("First name,Town / Bob,Paris", 1, ""),
        ("Shop,1,2,3 / A,10,20,31 / B,11,22,31", 2, "read as the headings, though '1'"),
        ("Boot,36,38,40,42,44 / A,1,0,3,2,2 / B,1,2,0,0,1", 2, "read as the headings, though '36'"),
        ("Ann,1,2,3 / Bob,4,1,7", 2, "fields are numbered"),
    ],
)
async def test_a_first_row_that_is_in_doubt_is_named(query, text, count, says):
    output = await query(lines(text))

    assert output["total"] == count
    assert says in output["notice"] if says else "notice" not in output


@pytest.mark.parametrize("asked", [{"group_by": ["team"]}, {"where": [{"field": "team", "value": "Sales"}]}])
async def test_a_label_that_only_its_first_row_has_is_named(query, asked):
    output = await query(lines("team,k,amount / Sales,a,30 / ,b,25 / Ops,c,7 / ,d,1"), aggregate=SUM, **asked)

    assert "Rows with no team: 2. They do not count under the team above them." in output["notice"]


async def test_a_triangle_is_a_minus(query):
    assert (await query(column("1000|▲200|△50"), aggregate=SUM))["rows"] == [{"sum_amount": 750}]
