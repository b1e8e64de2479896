"""Who calls the stage routine: this process's threads, worker processes, or a Dask cluster."""
