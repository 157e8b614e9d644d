# The shop of migrations/ with a cache, unstale and Prometheus. It is for trying things out:
# the passwords are public and Redis has none, so every port is published on loopback only.
name: unstale

services:
  mysql:
    image: mysql:8.4
    command: [--gtid-mode=ON, --enforce-gtid-consistency=ON]
    environment:
      MYSQL_ROOT_PASSWORD: root
    volumes:
      - ./init.sh:/docker-entrypoint-initdb.d/init.sh:ro
      - ../migrations:/unstale/migrations:ro
      - ../scripts/example-sql:/unstale/scripts/example-sql:ro
    ports:
      - 127.0.0.1:${MYSQL_PORT:-3306}:3306
    healthcheck:
      # Over TCP, because the temporary server that runs the migrations answers on the socket.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=root, --password=root, --silent]
      interval: 2s
      start_period: 2m

  redis:
    image: redis:8
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  unstale:
    build:
      context: ..
      dockerfile: compose/Dockerfile
    environment:
      UNSTALE_MYSQL_URL: mysql://unstale:unstale@mysql:3306/shop
      UNSTALE_REDIS_URL: redis://redis:6379
      UNSTALE_RULES_FILE: /etc/unstale/rules.json
    volumes:
      - ./rules.json:/etc/unstale/rules.json:ro
    ports:
      - 127.0.0.1:${HTTP_PORT:-9917}:9917
    depends_on:
      mysql: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, unstale, status]
      interval: 5s
    restart: on-failure:3
    stop_grace_period: 15s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
