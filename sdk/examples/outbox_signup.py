"""A sign-up and its welcome mail, which commit or roll back together.

With `orbit dev` running, and ORBIT_OUTBOX_URL naming a MySQL database of your own:
orbit outbox install,  orbit relay,  orbit worker outbox_signup:app  and  python outbox_signup.py
"""

import os
from urllib.parse import unquote, urlsplit

import pymysql

from orbit_sdk import App, outbox

app = App()


@app.task(safety="IDEMPOTENT")
def welcome(address: str) -> None:
    print("Welcome,", address)


if __name__ == "__main__":
    url = urlsplit(os.environ["ORBIT_OUTBOX_URL"])
    connection = pymysql.connect(
        host=url.hostname,
        port=url.port or 3306,
        user=unquote(url.username or ""),
        password=unquote(url.password or ""),
        database=url.path[1:],
    )
    with connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE IF NOT EXISTS example_accounts (address VARCHAR(255))")
        for address, end in [("undone@example.com", connection.rollback), ("kept@example.com", connection.commit)]:
            cursor.execute("INSERT INTO example_accounts VALUES (%s)", [address])
            outbox.submit(cursor, welcome, address)
            end()
