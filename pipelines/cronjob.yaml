# A nightly job in one pod, which also runs the workers. First build cluster/docker/Dockerfile, and run:
#   kubectl create configmap dgbt-job --from-file=job.toml=loans.toml
#   kubectl create secret generic dgbt-s3 --from-env-file=s3.env
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dgbt-loans
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3 # a retry resumes the run
      podFailurePolicy:
        rules:
          - action: FailJob # exit status 3 is a failed gate, which a retry cannot fix
            onExitCodes: { operator: In, values: [3] }
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: dgbt
              image: registry.example.com/dgbt:0.2.0
              args: [dgbt, run, /etc/dgbt/job.toml]
              envFrom: [{ secretRef: { name: dgbt-s3 } }]
              resources:
                requests: { cpu: "8", memory: 14Gi, ephemeral-storage: 100Gi }
                limits: { memory: 14Gi }
              volumeMounts:
                - { name: job, mountPath: /etc/dgbt }
                - { name: scratch, mountPath: /scratch }
          volumes:
            - { name: job, configMap: { name: dgbt-job } }
            - { name: scratch, emptyDir: { sizeLimit: 100Gi } }
