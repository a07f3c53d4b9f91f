"""How actors reach the database: the persistence actor, group commit, and reads through the tail."""
