"""Writes products.csv as a German Excel saves it, and shop.db with one product."""

from pathlib import Path

from hinny.connectors import sql

Path("products.csv").write_text(
    """Spring price list;;;;;
;;;;;
SKU;Name;Price;Stock;Available from;Notes
00101;Café crème;4,50;12;01.03.2026;
00102;"Samovar; brass";1.204,00;3;15.03.2026;ask first
00103;Mug;on request;1;;
;;;;;
00104;Spoon;0;7;;
00105 ;Plate;3;1.200;;
00106;Bowl;3,1;0;;
00101;Café crème;4,60;12;01.03.2026;new price
""",
    encoding="cp1252",
    newline="\r\n",
)
shop = sql.Database("sqlite:///shop.db")
shop.execute("DROP TABLE IF EXISTS products")
shop.execute(
    "CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT, price NUMERIC, stock INT, available_from DATE)"
)
shop.execute("INSERT INTO products VALUES ('00106', 'Bowl', 2.5, 40, NULL)")
