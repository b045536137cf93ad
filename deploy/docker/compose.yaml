# A cluster with TLS on one machine. In this folder:
#
#   assay init --hosts coordinator-1,coordinator-2,coordinator-3
#   export OWNER=$(id -u):$(id -g) JOIN=$(cat cluster/join.txt)
#   docker compose build coordinator-1 && docker compose up --detach
#   docker compose run --rm -T client login --join "$JOIN" < cluster/admin.token
#   docker compose run --rm client job submit /examples/digits.yaml --wait
#
# The dashboard is at https://127.0.0.1:3000, under the coordinator's own certificate.
# Outside the containers, assay needs --coordinator 127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403 beside --join.
# These ports are published on loopback. To reach the coordinators from other machines, export PUBLISH=0.0.0.0.
name: assay

x-process: &process
  image: assay
  pull_policy: never
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, /usr/bin/assay, deploy, probe, "127.0.0.1:9400"]
    interval: 5s
    start_period: 2m

# A coordinator keeps its data in its folder, so it runs as that folder's owner.
x-coordinator: &coordinator
  <<: *process
  user: ${OWNER:?set it to the UID:GID that ran assay init}
  command: [coordinator, --config=/data/coordinator.yaml, --metrics-listen=:9400]

x-worker: &worker
  <<: *process
  command: [worker, --data-dir=/data, --metrics-listen=:9400]
  environment:
    ASSAY_JOIN: ${JOIN:?set it to the text of cluster/join.txt}
    ASSAY_PAYOUT: ${PAYOUT:-}

services:
  coordinator-1:
    <<: *coordinator
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
    environment: {ASSAY_DASHBOARD_LISTEN: ":3000"}
    ports: ["${PUBLISH:-127.0.0.1}:7401:7400", "127.0.0.1:3000:3000"]
    volumes: [./cluster/coordinator-1:/data]
  coordinator-2:
    <<: *coordinator
    ports: ["${PUBLISH:-127.0.0.1}:7402:7400"]
    volumes: [./cluster/coordinator-2:/data]
  coordinator-3:
    <<: *coordinator
    ports: ["${PUBLISH:-127.0.0.1}:7403:7400"]
    volumes: [./cluster/coordinator-3:/data]
  worker-1: {<<: *worker, volumes: ["worker-1:/data"]}
  worker-2: {<<: *worker, volumes: ["worker-2:/data"]}
  client:
    image: assay
    pull_policy: never
    profiles: [client]
    volumes: ["client:/data", "../../examples:/examples:ro"]

volumes:
  worker-1:
  worker-2:
  client:
