PRAGMA journal_mode = wal;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE instance (
        number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, id TEXT NOT NULL, params TEXT NOT NULL,
        created_at REAL NOT NULL, parent INTEGER, request TEXT, state_copied INTEGER NOT NULL DEFAULT 0,
        purge_at REAL, purged INTEGER NOT NULL DEFAULT 0, summary TEXT, UNIQUE (id, job));
INSERT INTO "instance" VALUES(1,'file','old','{}',1.79875667359225845337e+09,NULL,NULL,0,NULL,0,NULL);
CREATE TABLE job_state (job TEXT, key TEXT, value BLOB, PRIMARY KEY (job, key));
CREATE INDEX instance_by_job ON instance (job, number);
CREATE INDEX open_instance ON instance (job, number) WHERE summary IS NULL;
CREATE INDEX instance_to_purge ON instance (purge_at) WHERE purge_at IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('instance',1);
COMMIT;
