"""The tables of each of the store's formats."""

# Step N takes a store from format N to N + 1. A released step never changes: add another.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        # `seq` is the order of arrival, since imported generations may have no time.
        # `writer` names the lease of the process that is still adding to the row.
        """CREATE TABLE generations (
            seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, trace_id TEXT,
            writer TEXT, time_ns INTEGER, model TEXT, outcome TEXT NOT NULL,
            token_count INTEGER NOT NULL, summary BLOB NOT NULL)""",
        "CREATE INDEX by_trace ON generations (trace_id) WHERE trace_id IS NOT NULL",
        "CREATE INDEX by_writer ON generations (writer) WHERE writer IS NOT NULL",
        "CREATE INDEX by_model ON generations (model)",
        "CREATE INDEX by_outcome ON generations (outcome)",
        "CREATE TABLE heads (seq INTEGER PRIMARY KEY, data BLOB NOT NULL)",
        "CREATE TABLE prompts (seq INTEGER PRIMARY KEY, data BLOB NOT NULL)",
        "CREATE TABLE chunks (seq INTEGER, first INTEGER, data BLOB, PRIMARY KEY (seq, first))",
        "CREATE TABLE findings (seq INTEGER, code TEXT, PRIMARY KEY (seq, code)) WITHOUT ROWID",
        "CREATE INDEX by_code ON findings (code)",
        "CREATE TABLE texts (seq INTEGER PRIMARY KEY, text TEXT NOT NULL)",
        "CREATE TABLE shards (id INTEGER PRIMARY KEY, last_seq INTEGER, size INTEGER)",
        """CREATE TRIGGER forget AFTER DELETE ON generations BEGIN
            DELETE FROM heads WHERE seq = old.seq;
            DELETE FROM prompts WHERE seq = old.seq;
            DELETE FROM chunks WHERE seq = old.seq;
            DELETE FROM findings WHERE seq = old.seq;
            DELETE FROM texts WHERE seq = old.seq;
        END""",
    ),
    (
        # This step moves no data, so it is quick. Rows keep `format` 1, and their place in
        # `prompts` and `texts`, until they are converted: see `upgrading.py`.
        *(
            f"ALTER TABLE generations ADD COLUMN {column}"
            for column in (
                "format INTEGER NOT NULL DEFAULT 1",
                "stored_ns INTEGER",
                "client TEXT",
                "conversation TEXT",
                "prompt_count INTEGER",
                "cached INTEGER",
                "duration_ms REAL",
                "first_token_ms REAL",
                "tokens_per_second REAL",
                "quotes_another INTEGER",  # Its head has words of another request's prompt.
            )
        ),
        "CREATE INDEX unconverted ON generations (seq) WHERE format = 1",
        "CREATE INDEX by_time ON generations (time_ns)",
        "CREATE INDEX by_duration ON generations (duration_ms)",
        "CREATE INDEX by_first_token ON generations (first_token_ms)",
        "CREATE INDEX by_client ON generations (client) WHERE client IS NOT NULL",
        "CREATE INDEX by_conversation ON generations (conversation) WHERE conversation IS NOT NULL",
        # A part is a stretch of a prompt or an answer. It goes with the last row that uses it.
        "CREATE TABLE parts (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data BLOB)",
        "CREATE TABLE part_texts (part INTEGER PRIMARY KEY, text TEXT NOT NULL)",
        # Each part's Bloom filter.
        "CREATE TABLE sieves (part INTEGER PRIMARY KEY, bits BLOB NOT NULL)",
        # Each generation's `PartLists`, as JSON.
        "CREATE TABLE layouts (seq INTEGER PRIMARY KEY, parts TEXT NOT NULL)",
        "CREATE TABLE uses (part INTEGER, seq INTEGER, PRIMARY KEY (part, seq)) WITHOUT ROWID",
        """CREATE TRIGGER forget_layout AFTER DELETE ON generations BEGIN
            DELETE FROM uses WHERE seq = old.seq AND part IN (
                SELECT atom FROM json_tree((SELECT parts FROM layouts WHERE seq = old.seq)));
            DELETE FROM layouts WHERE seq = old.seq;
        END""",
        """CREATE TRIGGER forget_part AFTER DELETE ON uses
        WHEN NOT EXISTS (SELECT 1 FROM uses WHERE part = old.part) BEGIN
            DELETE FROM parts WHERE id = old.part;
            DELETE FROM part_texts WHERE part = old.part;
            DELETE FROM sieves WHERE part = old.part;
        END""",
    ),
    (
        # One row. NULL is no limit, since nothing says what an older store was allowed.
        "CREATE TABLE limits (max_mb INTEGER, keep_seconds REAL)",
        "INSERT INTO limits VALUES (NULL, NULL)",
        # A row of format 3 has in `texts` what search must find and its parts do not hold.
        "CREATE INDEX outdated ON generations (seq) WHERE format < 3",
        # `last_ns` is its end, or else its start. `writer` is as for a generation.
        """CREATE TABLE runs (
            seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, writer TEXT,
            imported INTEGER NOT NULL, time_ns INTEGER, last_ns INTEGER, stored_ns INTEGER,
            model TEXT, model_key TEXT, data BLOB NOT NULL)""",
        "CREATE INDEX runs_by_writer ON runs (writer) WHERE writer IS NOT NULL",
        "ALTER TABLE generations ADD COLUMN run TEXT",
        "CREATE INDEX by_run ON generations (run) WHERE run IS NOT NULL",
        # For reports: see `costs.py`.
        """CREATE TABLE costs (
            seq INTEGER PRIMARY KEY, load REAL, queue REAL, prompt REAL, decode REAL, sampling REAL,
            drafting REAL, cache REAL, others REAL, server REAL, large_parts TEXT, agent TEXT,
            tools_tokens INTEGER, system_tokens INTEGER, user_tokens INTEGER,
            assistant_tokens INTEGER, tool_tokens INTEGER, tools_ms REAL, calls TEXT,
            proposed INTEGER, accepted INTEGER, n_ctx INTEGER)""",
        """CREATE TABLE losses (
            seq INTEGER NOT NULL, key TEXT NOT NULL, code TEXT NOT NULL, reason TEXT, other TEXT,
            lost_ms REAL, saves_ms REAL, prompt_share REAL)""",
        "CREATE INDEX losses_by_seq ON losses (seq)",
        """CREATE TRIGGER forget_costs AFTER DELETE ON generations BEGIN
            DELETE FROM costs WHERE seq = old.seq;
            DELETE FROM losses WHERE seq = old.seq;
        END""",
    ),
]
FORMAT = len(MIGRATIONS)
