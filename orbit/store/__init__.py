"""Schema, migrations, the journal and queries, on MySQL and SQLite."""
