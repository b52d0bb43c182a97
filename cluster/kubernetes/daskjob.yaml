# One run, on a cluster that is deleted afterward. First apply namespace.yaml, and run:
#   kubectl --namespace dgbt create configmap dgbt-job --from-file=job.toml
#   kubectl --namespace dgbt create secret generic dgbt-s3 --from-env-file=s3.env
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata: { name: dgbt-loans, namespace: dgbt }
spec:
  job:
    spec:
      restartPolicy: Never
      containers:
        - name: job
          image: registry.example.com/dgbt:0.2.0
          args: [dgbt, run, /etc/dgbt/job.toml]
          envFrom: [{ secretRef: { name: dgbt-s3 } }]
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts: [{ name: job, mountPath: /etc/dgbt }]
      volumes: [{ name: job, configMap: { name: dgbt-job } }]
  cluster:
    spec:
      idleTimeout: 3600 # seconds, after which the operator deletes the cluster
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: registry.example.com/dgbt:0.2.0
              args: [dask, scheduler]
              ports:
                - { name: tcp-comm, containerPort: 8786 }
                - { name: http-dashboard, containerPort: 8787 }
              readinessProbe:
                httpGet: { port: http-dashboard, path: /health }
              resources:
                requests: { cpu: "1", memory: 2Gi }
        service:
          type: ClusterIP
          selector: { dask.org/cluster-name: dgbt-loans, dask.org/component: scheduler }
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm }
            - { name: http-dashboard, port: 8787, targetPort: http-dashboard }
      worker:
        replicas: 4
        spec:
          containers:
            - name: worker
              image: registry.example.com/dgbt:0.2.0
              args: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=8, --memory-limit=14GiB, --death-timeout=300]
              envFrom: [{ secretRef: { name: dgbt-s3 } }]
              resources:
                requests: { cpu: "8", memory: 16Gi, ephemeral-storage: 100Gi }
                limits: { memory: 16Gi }
              volumeMounts: [{ name: scratch, mountPath: /scratch }]
          volumes: [{ name: scratch, emptyDir: { sizeLimit: 100Gi } }]
