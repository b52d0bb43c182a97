#!/bin/sh
# Usage, once on each host, from a directory that contains certs/: worker.sh SCHEDULER:8786 SCRATCH_DIRECTORY
set -eu
export DASK_CONFIG="$(dirname "$0")/dask.yaml"
# One process with a thread for each core, and 80% of the host's memory.
exec dask worker "tls://$1" --nworkers 1 --memory-limit 0.8 --local-directory "$2" \
    --dashboard-address 127.0.0.1:0 --death-timeout 300
