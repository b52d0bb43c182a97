#!/bin/sh
# Write certs/, which must be copied to the scheduler, the workers and the client.
# Anyone who has these files can run code on the cluster.
set -eu
umask 077
mkdir certs
cd certs
key_flags="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825"
openssl req -x509 $key_flags -subj /CN=dask-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
openssl req -x509 $key_flags -subj /CN=dask -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key \
    -keyout dask.key -out dask.pem
rm ca.key
