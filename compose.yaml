# An API node, two workers and Redis. docs/service.md says how to start them.
name: occlum

x-node: &node
  image: occlum-verify
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  stop_grace_period: 6m # longer than --job-timeout, so that SIGTERM drains

services:
  api:
    <<: *node
    build: .
    ports: ["127.0.0.1:8000:8000"] # to serve other machines, put a TLS proxy in front
    environment:
      OCCLUM_SERVE_REDIS: redis://redis
      OCCLUM_SERVE_TOKEN: ${OCCLUM_SERVE_TOKEN:?set it to the output of openssl rand -hex 32}
      OCCLUM_SERVE_KEY: env:OCCLUM_SIGNING_KEY
      OCCLUM_SIGNING_KEY: ${OCCLUM_SIGNING_KEY:?set it to the text of a key from occlum-key new}
    volumes:
      - store:/data
      - private:/data/private # tokens, jobs and the audit log, which the workers cannot read
    networks: [front, back]
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      interval: 10s

  worker:
    <<: *node
    pull_policy: never # the image is the one that `api` builds
    command: [occlum-serve, worker, --workers, "1"]
    environment:
      OCCLUM_SERVE_REDIS: redis://redis
    # Docker fills a new volume from the image, and fails if two containers do so at once.
    # So only `api` does, and it comes first.
    volumes:
      - {type: volume, source: store, target: /data, volume: {nocopy: true}}
    networks: [back]
    depends_on:
      api:
        condition: service_started # it is healthy only once there is a worker
    deploy:
      replicas: 2

  redis:
    image: redis:7-alpine
    command: [redis-server, --appendonly, "yes"]
    restart: unless-stopped
    volumes:
      - queue:/data
    networks: [back]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

networks:
  front:
  back:
    internal: true

volumes:
  store:
  private:
  queue:
