# Taskbell on PostgreSQL. See docs/operating.md.
name: taskbell

services:
  taskbell:
    build:
      context: ../..
      dockerfile: config/docker/Dockerfile
    # A node is known by its host name, which would otherwise change with each new container.
    hostname: taskbell
    # Jobs leave processes behind, and something must reap them.
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      PGHOST: postgres
      PGUSER: taskbell
      PGPASSWORD: &password "${POSTGRES_PASSWORD:?Put a password in .env, as docs/operating.md shows}"
    ports: ["127.0.0.1:8765:8765"]
    volumes: ["state:/home/taskbell/.taskbell"]
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      POSTGRES_USER: taskbell
      POSTGRES_DB: taskbell
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on the socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, taskbell]
      interval: 5s
      retries: 20

volumes:
  state:
  database:
