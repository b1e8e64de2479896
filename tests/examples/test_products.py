import csv

from tests.examples.copies import Copy


def test_a_price_list_from_excel_is_applied_and_mended_in_excel(tmp_path):
    shop = Copy("products", tmp_path)
    assert shop.run("-p", "file=other.csv") == 2
    assert shop.run() == 3
    assert "line 6: price 'on request' is not a number" in shop.output

    shop.hinny("failures", "last", "--output", "bad.csv")
    with open(tmp_path / "bad.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with open(tmp_path / "bad.csv", "w", encoding="cp1252", newline="") as file:
        excel = csv.DictWriter(file, rows[0], delimiter=";")
        excel.writeheader()
        for row, price in zip(rows, ["5,5", "2,25"], strict=True):
            excel.writerow({**row, "sku": int(row["sku"]), "price": price})
    assert shop.hinny("retry", "last", "--with", "bad.csv") == 0

    assert shop.sql("shop.db", "SELECT * FROM products ORDER BY sku") == [
        ("00101", "Café crème", 4.6, 12, "2026-03-01"),
        ("00102", "Samovar; brass", 1204, 3, "2026-03-15"),
        ("00103", "Mug", 5.5, 1, None),
        ("00104", "Spoon", 2.25, 7, None),
        ("00105", "Plate", 3, 1200, None),
        ("00106", "Bowl", 3.1, 0, None),
    ]
