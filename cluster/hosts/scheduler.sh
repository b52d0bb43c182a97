#!/bin/sh
# Usage, from a directory that contains certs/: scheduler.sh PRIVATE_ADDRESS:8786
set -eu
export DASK_CONFIG="$(dirname "$0")/dask.yaml"
# The dashboard has no authentication, so it listens only on the loopback interface.
# The idle timeout is longer than the interval between nightly runs.
exec dask scheduler --host "tls://$1" --dashboard-address 127.0.0.1:0 --idle-timeout 48h
