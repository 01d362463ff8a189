"""Makes shop.db beside this file: a small SQLite shop with made-up rows."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, country TEXT, password_hash TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price DECIMAL(8,2), in_stock BOOLEAN);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, status TEXT, placed_at DATETIME);
CREATE TABLE order_lines (order_id INTEGER, product_id INTEGER, quantity INTEGER);
CREATE TABLE tmp_import (line TEXT);
"""


def main() -> None:
    random, opening = Random(1), datetime(2025, 1, 1)
    rows: dict[str, list[tuple[object, ...]]] = {
        "customers": [
            (n, f"customer{n}@example.com", random.choice(["DE", "JP", "BR"]), f"{n:032x}")
            for n in range(1, 201)
        ],
        "products": [
            (n, f"Product {n}", random.randint(99, 9999) / 100, n % 7 > 0) for n in range(1, 51)
        ],
        "orders": [
            (
                n,
                random.randint(1, 200),
                random.choice(["paid", "shipped", "test"]),
                str(opening + timedelta(minutes=97 * n)),
            )
            for n in range(1, 2001)
        ],
        "order_lines": [
            (n // 3 + 1, random.randint(1, 50), random.randint(1, 4)) for n in range(6000)
        ],
    }
    path = Path(__file__).with_name("shop.db")
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(SCHEMA)
        for table, content in rows.items():
            places = ", ".join("?" * len(content[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({places})", content)


if __name__ == "__main__":
    main()
