"""Seeded random tables, written in random dialects, come back exactly, and every batch's counts balance."""

import csv
import datetime as dt
import gzip
import io
import random
from decimal import Decimal

import polars as pl
import pytest

WORDS = ["Åse", "a,b", "c;d", 'say "hi"', "two\nlines", "tab\there", "x|y", "007", "plain", "日本"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"]


def table(dice):
    """The first row leaves no doubt about any column's type or spelling."""
    rows = [(0, Decimal("1234.56"), dt.date(2026, 1, 31), dt.datetime(2026, 1, 31, 8, 5, 9, tzinfo=dt.UTC), True, "w")]
    for key in range(1, dice.choice([2, 30, 3000])):
        values = (
            Decimal(dice.randrange(-(10**9), 10**9)) / 100,
            dt.date(1970, 1, 1) + dt.timedelta(dice.randrange(30_000)),
            dt.datetime(2000, 1, 1, tzinfo=dt.UTC) + dt.timedelta(seconds=dice.randrange(10**9)),
            dice.random() < 0.5,
            dice.choice(WORDS),
        )
        rows.append((key, *(None if dice.random() < 0.1 else value for value in values)))
    return rows


def save(rows, dice):
    """Returns the file and how many bad rows it has."""
    marks = str.maketrans(",.", dice.choice([",.", ".,", "'.", "\xa0,"]))
    number, date = dice.choice([",.2f", ".2f"]), dice.choice(DATES)
    time, truth = dice.choice([" %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S+00:00"]), dice.choice([str.lower, str.upper])
    spell = [str, lambda n: format(n, number).translate(marks), lambda d: d.strftime(date)]
    spell += [lambda t: t.strftime(date + time), lambda b: truth(str(b)), str]
    order, text, end = dice.sample(range(6), 6), io.StringIO(), dice.choice(["\n", "\r\n"])
    quoting = dice.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=dice.choice(",;\t|"), lineterminator=end, quoting=quoting)
    text.write(dice.choice(["", f"Export of May{end}{end}"]))
    writer.writerow(
        dice.choice([str.upper, str.title])(["key", "amount", "day", "seen", "flag", "word"][n]) for n in order
    )
    bad = 0
    for row in rows:
        writer.writerow("" if row[n] is None else spell[n](row[n]) for n in order)
        if dice.random() < 0.02:
            writer.writerow(["junk"] * dice.choice([2, 7]))
            bad += 1
        text.write(end if dice.random() < 0.02 else "")
    content = text.getvalue().encode(dice.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return dice.choice([content, gzip.compress(content)]), bad


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_come_back_exactly(project, seed):
    dice = random.Random(seed)
    tables = {f"t{number:02}": table(dice) for number in range(25)}
    project.sources(**{name: {"primary_key": "key"} for name in tables})
    counts = []
    for name, rows in tables.items():
        content, bad = save(rows, dice)
        project.drop(f"{name}/file", content)
        counts.append((len(rows) + bad, len(rows), bad, 0))
    project.run(status=3)
    ledger = "SELECT rows_read, rows_staged, rows_quarantined, rows_skipped FROM ledger.batches ORDER BY source"
    assert project.rows(ledger) == counts
    for name, rows in tables.items():
        staged = pl.read_parquet(project.root / "lake/staged" / name).sort("key")
        assert staged.select("key", "amount", "day", "seen", "flag", "word").rows() == rows, name
