"""The runtime on a Dask cluster.

On the client, `runtime` combines these modules:

- `client` finds or starts the cluster, and `worker_monitor` tracks the health of its workers.
- `executor` runs passes over the data as ordinary Dask tasks, and `table_store` gives them in-memory tables.
- `server_pool` maintains one shard server on each worker.
- `session` assigns partitions to the servers, and restarts a coordinator task after a failure.

On each worker, a `shard_server` handles requests within its `resource_limits`, and one of them also runs the
`coordinator`. `tasks` wraps the Dask tasks, `rpc` encodes the calls to servers, and `compat` holds every use of a
private name of `distributed`.
"""
