# A permanent cluster at tcp://dgbt-scheduler:8786, for pods in its namespace. Apply namespace.yaml first.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata: { name: dgbt, namespace: dgbt }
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
      selector: { dask.org/cluster-name: dgbt, dask.org/component: scheduler }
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
