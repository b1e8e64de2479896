PRAGMA journal_mode = wal;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE instance (
        number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, id TEXT NOT NULL, params TEXT NOT NULL,
        created_at REAL NOT NULL, parent INTEGER, request TEXT, state_copied INTEGER NOT NULL DEFAULT 0,
        purge_at REAL, purged INTEGER NOT NULL DEFAULT 0, summary TEXT, UNIQUE (id, job));
INSERT INTO "instance" VALUES(1,'saved','first','{"highest": "5"}',1798736128.11759,NULL,NULL,1,NULL,0,'{"job": "saved", "id": "first", "uid": "93771dcd368f22c0a3f56846", "steps": [{"name": "validate", "kind": "step", "accept_policy": "no_failures", "accept": null, "size": 0}, {"name": "store", "kind": "aggregator", "accept_policy": "no_failures", "accept": null, "size": 5}, {"name": "dead_letters", "kind": "aggregator", "accept_policy": "only_failures", "accept": null, "size": 200}], "params": {"highest": "5"}, "block_size": 4, "reference": ["hinny.job:load_job", "FOLDER/old_job.py", "saved"], "folder": "FOLDER", "redact": [], "keep": 2592000.0, "audit_payloads": false, "trial": false, "from_input": true, "incremental": true, "labels": {}, "sources": [], "status": "completed_with_failures", "reason": null, "is_loaded": true, "limit_exceeded": false, "load_error": null, "on_complete_error": null, "started_at": 1798736128.11759, "ended_at": 1798736128.1921003, "elapsed": 0.06393988000036188, "passes": 1, "blocks": 2, "loaded": 5, "successful": 4, "failed": 1, "filtered": 0, "step_counts": [[5, 0, 0, 0.0], [4, 1, 0, 0.001007230000141135], [4, 0, 0, 0.031877909999820986], [1, 0, 0, 0.015618219999851135]], "kinds": {"1 InvalidOperation old_job.py:23": [1, 1, "InvalidOperation", "[<class ''decimal.ConversionSyntax''>]", 3]}, "samples": []}');
INSERT INTO "instance" VALUES(2,'saved','second','{"highest": "20"}',1.79873612887984037399e+09,NULL,NULL,1,NULL,0,NULL);
CREATE TABLE job_state (job TEXT, key TEXT, value BLOB, PRIMARY KEY (job, key));
INSERT INTO "job_state" VALUES('saved','watermark',X'80054B142E');
INSERT INTO "job_state" VALUES('saved','ties:watermark',X'8005950C0000000000000043089E8BA97CBB6245B0942E');
INSERT INTO "job_state" VALUES('saved','source:watermark',X'8005950C00000000000000430828058731D3ECD558942E');
INSERT INTO "job_state" VALUES('saved','undo 2',X'8005954D000000000000007D94288C0977617465726D61726B944B058C0E746965733A77617465726D61726B944308682878CEAECADB4C948C10736F757263653A77617465726D61726B94430828058731D3ECD55894752E');
CREATE INDEX instance_by_job ON instance (job, number);
CREATE INDEX open_instance ON instance (job, number) WHERE summary IS NULL;
CREATE INDEX instance_to_purge ON instance (purge_at) WHERE purge_at IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('instance',2);
COMMIT;
