# docs/databases.md has the commands that start this, alone or with the profile `replicas`.
services:
  database:
    image: postgres:17
    command: [postgres, -c, max_connections=200]  # Two replicas of 8 workers may open 160.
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
    <<: &replica
      build: .
      environment:
        EVALBOOK_DATABASE_URL: postgresql://evalbook@database/evalbook
        PGPASSWORD: ${POSTGRES_PASSWORD:?Put a POSTGRES_PASSWORD in .env}
        EVALBOOK_WEBHOOK_HOSTS: ${EVALBOOK_WEBHOOK_HOSTS:-}
        # Without an OBJECTS_PASSWORD this is empty, and the pairs stay in the database.
        EVALBOOK_CHUNKS: ${OBJECTS_PASSWORD:+s3://evalbook/chunks}
        AWS_ENDPOINT_URL: http://objects:9000
        AWS_REGION: us-east-1
        AWS_ACCESS_KEY_ID: evalbook
        AWS_SECRET_ACCESS_KEY: ${OBJECTS_PASSWORD:-}
      depends_on:
        database:
          condition: service_healthy
        objects:
          condition: service_healthy
          required: false
      cap_drop: [ALL]
      stop_grace_period: 70s
      restart: unless-stopped
    ports:
      - ${EVALBOOK_PUBLISH:-127.0.0.1:8000}:8000

  evalbook-2:
    <<: *replica
    profiles: [replicas]

  nginx:
    profiles: [replicas]
    image: nginx:1.28
    # A container that is made anew may get another address, so nginx keeps asking Docker's resolver.
    command:
      - sh
      - -ec
      - |
        replicas='zone evalbook 64k; resolver 127.0.0.11 valid=5s;'
        replicas="$$replicas server evalbook:8000 resolve; server evalbook-2:8000 resolve;"
        sed "s/server 127.0.0.1:8000;/$$replicas/" /evalbook.conf > /etc/nginx/conf.d/default.conf
        exec nginx -g 'daemon off;'
    volumes:
      - ./deploy/nginx.conf:/evalbook.conf:ro
    ports:
      - ${NGINX_PUBLISH:-127.0.0.1:8080}:8080
    depends_on:
      evalbook:
        condition: service_healthy
      evalbook-2:
        condition: service_healthy
    restart: unless-stopped

  objects:
    profiles: [replicas]
    # MinIO no longer publishes images. This is the build that the tests run.
    build:
      dockerfile_inline: |
        FROM mambaorg/micromamba:2 AS build
        RUN micromamba create --yes --prefix /tmp/minio --channel conda-forge minio-server=2025.01.20.14.49.07
        FROM python:3.13-slim
        COPY --from=build /tmp/minio/bin/minio /usr/local/bin/minio
        RUN useradd --uid 10001 --create-home minio && install -d -o minio /data
        USER 10001
    environment:
      MINIO_ROOT_USER: evalbook
      # Compose would demand a required value even without this profile, so the command checks it.
      MINIO_ROOT_PASSWORD: ${OBJECTS_PASSWORD:-}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    command:
      - sh
      - -ec
      - |
        : "$${MINIO_ROOT_PASSWORD:?Put an OBJECTS_PASSWORD in .env}"
        mkdir -p /data/evalbook
        exec minio server --quiet --address :9000 /data
    volumes:
      - objects:/data
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection('127.0.0.1', 9000); c.request('GET', '/minio/health/cluster'); assert c.getresponse().status == 200
      interval: 3s
      retries: 20
    cap_drop: [ALL]
    restart: unless-stopped

volumes:
  database:
  objects:
