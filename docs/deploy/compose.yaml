# MySQL, a node and a worker on one machine. The steps are in ../how-to/production.md.
# The passwords go into URLs and SQL as they are, so use only letters and digits.
name: orbit

x-orbit: &orbit
  image: orbit:0.1.0
  pull_policy: never
  init: true
  depends_on:
    mysql:
      condition: service_healthy

services:
  mysql:
    image: mysql:8.4
    command: [--innodb-buffer-pool-size=512M, --innodb-redo-log-capacity=1G]
    environment:
      MYSQL_ROOT_PASSWORD: ${MYSQL_ROOT_PASSWORD:?}
    configs:
      - source: users
        target: /docker-entrypoint-initdb.d/users.sql
    volumes:
      - mysql:/var/lib/mysql
    healthcheck:
      # Over TCP, since the server that makes the users at the first start listens only on a socket.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --port=3306]
      interval: 5s
      start_period: 2m
    stop_grace_period: 1m
    restart: unless-stopped

  # For `docker compose run admin orbit-admin ...`. The profile keeps `up` from starting it.
  admin:
    <<: *orbit
    profiles: [admin]
    environment:
      ORBIT_DATABASE_URL: mysql://orbit_admin:${ORBIT_ADMIN_PASSWORD:?}@mysql:3306/orbit

  node:
    <<: *orbit
    command: [orbit, serve, --listen, "0.0.0.0:8420", --advertise, "http://node:8420", --behind-proxy]
    environment:
      ORBIT_DATABASE_URL: mysql://orbit_node:${ORBIT_NODE_PASSWORD:?}@mysql:3306/orbit
    ports:
      - 127.0.0.1:8420:8420 # Plain HTTP. Other machines must come through a proxy that does TLS.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/readyz', timeout=3)"]
      interval: 5s
      start_period: 1m
    ulimits:
      nofile: 65536
    stop_grace_period: 15s
    restart: unless-stopped

  worker:
    image: shop:1 # Your app, in an image that begins with FROM orbit:0.1.0
    pull_policy: never
    init: true
    command: [orbit, worker, "shop:app", --grace, 60s]
    environment:
      ORBIT_URL: http://node:8420
      ORBIT_TOKEN: ${ORBIT_WORKER_TOKEN:-}
    depends_on:
      node:
        condition: service_healthy
    stop_grace_period: 75s # Longer than --grace
    restart: unless-stopped

configs:
  users:
    content: |
      CREATE DATABASE orbit;
      CREATE USER orbit_node IDENTIFIED BY '${ORBIT_NODE_PASSWORD:?}';
      GRANT SELECT, INSERT, UPDATE, DELETE ON orbit.* TO orbit_node;
      CREATE USER orbit_admin IDENTIFIED BY '${ORBIT_ADMIN_PASSWORD:?}';
      GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, DROP ON orbit.* TO orbit_admin;

volumes:
  mysql:
