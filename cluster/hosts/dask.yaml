# Every connection is encrypted, and both endpoints must present a certificate from make-certs.sh.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: certs/ca.pem
      scheduler: { cert: certs/dask.pem, key: certs/dask.key }
      worker: { cert: certs/dask.pem, key: certs/dask.key }
      client: { cert: certs/dask.pem, key: certs/dask.key }
