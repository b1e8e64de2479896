"""Record-by-record batch jobs that survive bad records and crashes."""
