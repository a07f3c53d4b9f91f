"""The schema, as the migrations that build it. A released migration never changes: add another."""

from orbit.store.sql import TableDefinition

Column = tuple[str, str, str]

NAMESPACE = ("namespace", "INT NOT NULL", "The namespace that owns the row")
ID = "BINARY(16) NOT NULL"
TWO_IDS = "BINARY(32) NOT NULL"
NAME = "VARBINARY(255) NOT NULL"
BODY = ("body", "LONGBLOB NOT NULL", "The record in MessagePack, then a CRC-32 of the namespace, id and record")
BUSINESS_KEY = ("business_key", "VARBINARY(255)", "The business key, if any")
COMPLETED = ("completed_at", "BIGINT", "Unix microseconds from which retention counts, or NULL to keep the row")


def _records(name: str, id_type: str, id_comment: str, *columns: Column, **indexes: str) -> TableDefinition:
    """A table of records. Columns besides `body` only repeat parts of it, for look-ups."""
    return TableDefinition(
        name,
        "namespace, id",
        [NAMESPACE, ("id", id_type, id_comment), *columns, BODY],
        {f"{name}_{index}": f"namespace, {on}, id" for index, on in indexes.items()},
    )


def _pages(name: str, id_type: str, *columns: Column, **indexes: str) -> TableDefinition:
    """Records of another table, many to a row. Every record of a page has the values of its `columns`."""
    return TableDefinition(
        name,
        "namespace, highest, batch",
        [
            NAMESPACE,
            ("highest", id_type, "The highest id on this page"),
            ("batch", "BIGINT NOT NULL", "The last batch of the checkpoint that made the page"),
            ("lowest", id_type, "The lowest id, which is from the same second"),
            ("completed_at", "BIGINT", "The latest Unix microseconds from which retention counts"),
            *columns,
            ("body", "MEDIUMBLOB NOT NULL", "A zstd frame of MessagePack from id to record, then a CRC-32"),
        ],
        {f"{name}_{index}": f"namespace, {on}, highest" for index, on in indexes.items()},
    )


VERSIONS = TableDefinition(
    "orbit_versions", "version", [("version", "INT NOT NULL", "A migration that has been applied in full")]
)

FIRST = [
    TableDefinition(
        "orbit_nodes",
        "id",
        [
            ("id", NAME, "Random for each run of a node"),
            ("address", "VARBINARY(1024) NOT NULL", "The URL at which other nodes reach it"),
            ("beat_at", "BIGINT NOT NULL", "The database time of its last heartbeat, in Unix microseconds"),
            ("lease", "BIGINT NOT NULL", "For how many microseconds a heartbeat keeps its namespaces"),
        ],
    ),
    TableDefinition(
        "orbit_namespaces",
        "id",
        [
            ("id", "INT NOT NULL", "The number that other tables use"),
            ("name", NAME, "The name given at bootstrap"),
            ("node", "VARBINARY(255)", "The owning node, if any"),
            ("epoch", "BIGINT NOT NULL", "Raised by every claim"),
            ("owner_token", "VARBINARY(32)", "Random for each claim"),
            ("batch", "BIGINT NOT NULL", "The number of the last committed batch"),
            ("clock", "BIGINT NOT NULL", "The latest time that an owner has used, in Unix microseconds"),
            ("halted", "VARBINARY(1024)", "Why the namespace waits for an operator, if it does"),
        ],
    ),
    TableDefinition(
        "orbit_tokens",
        "digest",
        [
            ("digest", "VARBINARY(64) NOT NULL", "SHA-256 of the secret, in hex"),
            NAMESPACE,
            ("id", "VARBINARY(32) NOT NULL", "The public id, in hex"),
            ("body", "MEDIUMBLOB NOT NULL", "The record in MessagePack"),
        ],
        {"orbit_tokens_id": "namespace, id"},
    ),
    TableDefinition(
        "orbit_journal",
        "namespace, batch, part",
        [
            NAMESPACE,
            ("batch", "BIGINT NOT NULL", "A committed batch that may not be in the other tables yet"),
            ("part", "INT NOT NULL", "The position of this piece of the batch"),
            (
                "body",
                "MEDIUMBLOB NOT NULL",
                "Joined, a zstd frame of MessagePack: table, id, record or nil",
            ),
        ],
    ),
    _records("orbit_settings", NAME, "Always the word namespace"),
    _records("orbit_queues", NAME, "The name of the queue"),
    _records(
        "orbit_tasks",
        ID,
        "The task id, which begins with its creation time",
        ("state", "VARBINARY(16) NOT NULL", "The task state"),
        ("queue", NAME, "The queue"),
        ("handler", NAME, "The handler"),
        BUSINESS_KEY,
        COMPLETED,
        (
            "header",
            "VARBINARY(8192)",
            "While QUEUED or holding a mutex key, the JSON ticket that a node loads at start",
        ),
        state="state",
        queue="queue, state",
        handler="handler, state",
        business_key="business_key",
    ),
    _records("orbit_task_keys", NAME, "The idempotency key of a task"),
    _records("orbit_blobs", ID, "The task or instance whose large input this is"),
    _records("orbit_attempts", "BINARY(20) NOT NULL", "The task id, then the generation"),
    _records("orbit_holds", ID, "The token of a running reconcile handler, or of a timed-out attempt"),
    _records("orbit_definitions", "VARBINARY(266) NOT NULL", "The name, a zero byte, then the version in ten digits"),
    _records(
        "orbit_instances",
        ID,
        "The instance id, which begins with its creation time",
        ("state", "VARBINARY(16) NOT NULL", "The workflow state"),
        ("definition", NAME, "The name of its definition"),
        BUSINESS_KEY,
        ("attention", "TINYINT NOT NULL", "1 while it needs a person"),
        COMPLETED,
        ("header", "VARBINARY(2048)", "While unfinished, the JSON that a node loads at start"),
        state="state",
        definition="definition, state",
        business_key="business_key",
        attention="attention",
    ),
    _records("orbit_instance_keys", NAME, "The idempotency key of an instance"),
    _records("orbit_activations", TWO_IDS, "The instance id, then the id of one activation of a step"),
    _records(
        "orbit_items",
        "BINARY(36) NOT NULL",
        "The instance id, the id of the first activation of the map, then the index plus two",
        ("state", "VARBINARY(16) NOT NULL", "The item state"),
        state="state",
    ),
    _records("orbit_signals", TWO_IDS, "The instance id, then the signal id"),
    _records("orbit_events", TWO_IDS, "The instance id, then the id of the first event on this page of its timeline"),
    _records("orbit_inbox", TWO_IDS, "The instance id, then the id of a letter that waits for it to be loaded"),
    _records("orbit_remains", ID, "A purged instance whose other rows are still to be deleted"),
    _records("orbit_schedules", NAME, "The name of the schedule"),
    _records(
        "orbit_firings",
        ID,
        "The id of a started tick or a run of skipped ones, which begins with when it was recorded",
        ("schedule", "VARBINARY(32) NOT NULL", "The id that the schedule got when it was created, in hex"),
        ("started", "BIGINT", "The time of the tick in Unix microseconds, if it started and was not triggered"),
        schedule="schedule",
    ),
    _records("orbit_subscriptions", NAME, "The name of the subscription"),
    _records(
        "orbit_gaps",
        ID,
        "The id of a run of dropped events, which begins with when the first was dropped",
        ("subscription", "VARBINARY(32) NOT NULL", "The id that the subscription got when it was created, in hex"),
        subscription="subscription",
    ),
    _records("orbit_quarantine", ID, "The task or instance that is set aside"),
    _records("orbit_audit", ID, "The entry id, which begins with its time"),
]

OPEN_FAILURE: list[Column] = [
    ("failure_group", "BINARY(16) NOT NULL", "The same for failures that are alike, in hex"),
    ("failed_at", "BIGINT NOT NULL", "When it failed or became uncertain, in Unix microseconds"),
]

SECOND = [
    _pages(
        "orbit_task_pages",
        ID,
        ("state", "VARBINARY(16) NOT NULL", "Always SUCCEEDED"),
        ("queue", NAME, "The queue"),
        ("handler", NAME, "The handler"),
        queue="queue",
        handler="handler",
    ),
    _pages("orbit_task_key_pages", NAME),
    _pages("orbit_instance_key_pages", NAME),
    _records(
        "orbit_open_tasks",
        ID,
        "A task that has failed or is uncertain, and waits for a person",
        *OPEN_FAILURE,
        ("state", "VARBINARY(16) NOT NULL", "The task state"),
        ("queue", NAME, "The queue"),
        ("handler", NAME, "The handler"),
        failure_group="failure_group",
        times="failure_group, failed_at",
    ),
    _records(
        "orbit_open_instances",
        ID,
        "An instance that has failed or ended uncertain, and waits for a person",
        *OPEN_FAILURE,
        ("state", "VARBINARY(16) NOT NULL", "The workflow state"),
        ("definition", NAME, "The name of its definition"),
        failure_group="failure_group",
        times="failure_group, failed_at",
    ),
    _records(
        "orbit_correlations",
        TWO_IDS,
        "The instance id, then a digest of the key",
        ("correlation_key", NAME, "A key that the instance has waited for or been sent"),
        correlation_key="correlation_key",
    ),
    _records("orbit_declarations", ID, "A digest of the queues and handler policies that a worker declared"),
    _records("orbit_trigger_keys", NAME, "The id of a schedule, then a digest of the idempotency key of a trigger"),
    _records("orbit_takeovers", ID, "When an owner began to serve the namespace"),
    _records("orbit_debounce_keys", ID, "A digest of a debounce key, with its queue, handler and mutex key"),
    _records("orbit_debounced", ID, "When a submit replaced the input of a task"),
    _records("orbit_history", TWO_IDS, "The id of a code workflow, then the number of a page of its history"),
    _records("orbit_streams", ID, "The task or instance that has emitted chunks"),
    _records("orbit_chunks", "BINARY(20) NOT NULL", "The id of a stream, then how many chunks come before this page"),
    _records("orbit_pending_chunks", ID, "When a code workflow emitted chunks that are not in its stream yet"),
    _records("orbit_rollups", NAME, "A span and the start of one of its buckets, or a row of the open minute"),
    _records("orbit_states", ID, "The code workflow that published this state"),
    _records(
        "orbit_signal_keys", TWO_IDS, "The id of a code workflow, then a digest of the idempotency key of a signal"
    ),
]

MIGRATIONS: list[list[TableDefinition]] = [FIRST, SECOND]
