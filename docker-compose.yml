# docs/operations.md has the three commands that start this.
services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: evalbook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put a POSTGRES_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=evalbook"]
      interval: 3s
      retries: 20
    restart: unless-stopped

  evalbook:
    build: .
    environment:
      EVALBOOK_DATABASE_URL: postgresql://evalbook@database/evalbook
      PGPASSWORD: ${POSTGRES_PASSWORD:?Put a POSTGRES_PASSWORD in .env}
      EVALBOOK_WEBHOOK_HOSTS: ${EVALBOOK_WEBHOOK_HOSTS:-}
    ports:
      - ${EVALBOOK_PUBLISH:-127.0.0.1:8000}:8000
    depends_on:
      database:
        condition: service_healthy
    cap_drop: [ALL]
    stop_grace_period: 70s
    restart: unless-stopped

volumes:
  database:
