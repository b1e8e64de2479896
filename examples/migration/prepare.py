"""Writes old.db with 5,000 accounts, and an empty new.db."""

from hinny.connectors import sql


def account(number: int) -> dict:
    state = "F" if number > 2000 and number % 50 == 0 else "AC"[number % 2]
    return {"number": number, "state": state, "balance": "see note" if number == 347 else f"{number}.25"}


old, new = sql.Database("sqlite:///old.db"), sql.Database("sqlite:///new.db")
old.execute("DROP TABLE IF EXISTS acct")
old.execute("CREATE TABLE acct (acct_no INTEGER, state TEXT, balance TEXT)")
old.execute_many("INSERT INTO acct VALUES (:number, :state, :balance)", [account(n) for n in range(1, 5001)])
new.execute("DROP TABLE IF EXISTS accounts")
new.execute("CREATE TABLE accounts (number INTEGER, state TEXT, cents INTEGER)")
