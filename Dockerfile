FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/evalbook \
 && /opt/evalbook/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[s3]"

FROM python:3.13-slim
COPY --from=build /opt/evalbook /opt/evalbook
RUN useradd --uid 10001 --no-create-home evalbook && install -d -o evalbook /data
USER 10001
ENV PATH=/opt/evalbook/bin:$PATH \
    EVALBOOK_HOST=0.0.0.0 \
    EVALBOOK_CHUNKS_CACHE=/data/cache \
    EVALBOOK_DATABASE_URL=/data/evalbook.db
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
  CMD ["python", "-m", "evalbook.server.health_check"]
ENTRYPOINT ["evalbook"]
CMD ["serve"]
