"""The input and the customer service of the bank examples."""

ROWS = 6000
BAD_AMOUNT, UNKNOWN_CUSTOMER, LONG_MEMO, SHORT_ROW = 47, 61, 83, 90


def is_bad(number):
    return number % 100 in (BAD_AMOUNT, UNKNOWN_CUSTOMER, LONG_MEMO, SHORT_ROW)


def write_transactions(path, rows=ROWS):
    lines = ["tx_id,cif,amount,booked_at,memo"]
    for number in range(1, rows + 1):
        kind = number % 100
        cells = [
            f"T{number:06}",
            "nobody" if kind == UNKNOWN_CUSTOMER else f"C{number:05}",
            "n/a" if kind == BAD_AMOUNT else f"{number}.25",
            f"2026-12-30T10:{number % 60:02}:00",
            "x" * 50 if kind == LONG_MEMO else f"invoice {number}",
        ]
        lines.append(",".join(cells[:3] if kind == SHORT_ROW else cells))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def customer(request):
    cif = request.path.rpartition("/")[2]
    return (404, {"error": "no such customer"}) if cif == "nobody" else {"name": f"Customer {cif}"}
