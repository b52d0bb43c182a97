# A scheduler, two workers and an S3 store, on an internal network with no published port. From this directory:
#   export AWS_ACCESS_KEY_ID=dgbt AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 16)
#   docker compose up --build --detach
#   docker compose run --rm client python /job/seed.py
#   docker compose run --rm client dgbt run /job/job.toml
x-environment: &environment
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
  AWS_ENDPOINT_URL: http://store:8333

x-dgbt: &dgbt
  build: { context: ../.., dockerfile: cluster/docker/Dockerfile }
  environment: *environment

services:
  store:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=store, -volume.max=0, -master.volumeSizeLimitMB=1024, -master.telemetry=false]
    environment: *environment
    volumes: ["store:/data"]
  scheduler:
    <<: *dgbt
    command: [dask, scheduler, --idle-timeout=48h]
  worker:
    <<: *dgbt
    command: [dask, worker, "tcp://scheduler:8786", --nthreads=2, --memory-limit=3.5GiB, --death-timeout=300]
    volumes: [/scratch]
    deploy:
      replicas: 2
      resources: { limits: { cpus: "2", memory: 4G } }
  client:
    <<: *dgbt
    profiles: [manual]
    volumes: [".:/job:ro"]

networks:
  default: { internal: true }

volumes:
  store: {}
