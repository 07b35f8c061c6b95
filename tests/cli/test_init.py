"""`init` proposes settings that keep every sample row, and never overwrites."""

import gzip
import json

import pytest


@pytest.fixture
def init(project, tmp_path):
    """Starts the project from samples, given by their paths, and returns the settings' lines."""

    def start(samples, status=0):
        for path, content in samples.items():
            file = tmp_path / "samples" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        project.call("init", *(tmp_path / "samples" / path for path in samples), status=status)
        settings = project.root / "landfall.yml"
        return settings.exists() and [line.strip().split("  #")[0] for line in settings.read_text().splitlines()]

    return start


def switched_on(settings, name):
    return [line for line in settings if line.startswith(f"{name}:")]


def test_with_no_files_it_writes_a_working_example(project):
    project.call("init")
    project.run()
    assert project.rows("SELECT sum(row_count), sum(total_amount) FROM marts.orders_summary") == [(5, 339.75)]
    assert "/lake/" in (project.root / ".gitignore").read_text()
    assert json.loads((project.root / "landfall.schema.json").read_text())["title"] == "landfall.yml"


def test_a_sure_key_and_its_revision_are_switched_on(project, init):
    settings = init({"Orders.csv": 'Order ID,Price,Updated At\n1,$5.00,2026-01-02\n2,"$1,200.50",2026-01-03\n'})
    assert {"primary_key: order_id", "revision: updated_at", 'price: "decimal(18,2)"'} <= set(settings)
    project.load("orders/more.csv", "Order ID,Price,Updated At\n1,$9.00,2026-01-01\n2,$7.00,2026-01-04\n")
    assert project.rows("SELECT order_id, price FROM integration.orders ORDER BY 1") == [(1, 5), (2, 7)]


@pytest.mark.parametrize(
    ("name", "content", "comment"),
    [
        ("orders", "order_id,line_no\n1,1\n2,1\n", "# primary_key: [order_id, line_no]"),
        ("visits", "customer_id,n\n1,1\n2,1\n", "# primary_key: customer_id"),
        ("stock", "sku,day\na,2026-01-01\na,2026-01-02\n", "# primary_key: [sku, day]"),
        ("users", "id,revision\n1,1\n1,2\n2,1\n", "# revision: revision"),
        ("users", "id,n\n1,1\n,2\n", None),
        ("users", "id,n\n1,1\n1,2\n", None),
    ],
)
def test_an_unsure_key_stays_a_comment_and_no_row_is_lost(project, init, name, content, comment):
    settings = init({f"{name}.csv": content})
    assert not switched_on(settings, "primary_key") and (comment is None or comment in settings)
    project.run()
    assert project.rows(f"SELECT count(*) FROM integration.{name}") == [(content.count("\n") - 1,)]


def test_namesakes_keep_their_folders_and_all_their_rows(project, init):
    september, december = gzip.compress(b"id,beds\n1,1\n2,2\n"), gzip.compress(b"id,beds\n1,studio\n3,2\n")
    settings = init({"2023-09/listings.csv.gz": september, "2023-12/listings.csv.gz": december})
    assert {"# primary_key: id", "# strategy: snapshot", "beds: text"} <= set(settings)
    project.run()
    assert project.rows("SELECT _file, count(*) FROM integration.listings GROUP BY 1 ORDER BY 1") == [
        ("listings/2023-09/listings.csv.gz", 2),
        ("listings/2023-12/listings.csv.gz", 2),
    ]


def test_numbers_that_may_widen_stay_inferred(project, init):
    init({"shops.csv": "id,latitude,price\n1,1.345,10\n2,1.4,20\n"})
    project.load("shops/more.csv", "id,latitude,price\n3,1.34567,9.99\n")
    assert project.text("SELECT latitude, price FROM integration.shops WHERE id = 3") == [("1.34567", "9.99")]


def test_odd_names_stay_names(project, init):
    header = 'null,2026,select,"a: b # c",Größe,{{ x }} amount,date\n'
    init({"true.csv": header + "a,1,b,c,d,1.50,2026-01-01\n", "1 {x} *.csv": "a\n1\n"})
    project.run()
    assert project.rows('SELECT "null", "2026", a_b_c, größe FROM integration."true"') == [("a", 1, "c", "d")]
    assert project.rows("SELECT total_x_amount FROM marts.true_summary") == [(1.5,)]


def test_a_sample_that_cannot_load_is_explained(project, tmp_path):
    (tmp_path / "names.csv").write_bytes(b"id,name\n1,Andr\xe9\n")
    assert "format.encoding" in project.call("init", tmp_path / "names.csv").stderr
    assert "format.encoding" in project.run(status=3)


def test_a_folder_gives_its_data_files_and_landing_stays_in_place(project):
    project.drop("sales/january.csv", "n\n1\n")
    project.write("exports/2026-01-01.csv", "n\n2\n")
    project.write("exports/README.md", "words")
    project.call("init", "landing", "exports")
    project.run()
    assert project.rows("SELECT file FROM ledger.batches ORDER BY 1") == [
        ("exports/2026-01-01.csv",),
        ("sales/january.csv",),
    ]


def test_it_never_overwrites(project, init):
    mine = {".gitignore": "mine\n", "models/marts/t_summary.sql": "SELECT 1 AS mine\n", "landing/t/t.csv": "n\n1\n"}
    for path, content in mine.items():
        project.write(path, content)
    assert not init({"t.csv": "n\n2\n"}, status=2)
    settings = init({"t.csv": "n\n1\n"})
    assert init({"u.csv": "n\n1\n"}, status=2) == settings
    assert {path: (project.root / path).read_text() for path in mine} == mine
    assert not (project.root / "landing/u").exists()


def test_a_missing_sample_leaves_nothing_behind(project):
    assert "absent.csv" in project.call("init", "absent.csv", status=2).stderr
    assert not list(project.root.iterdir())
