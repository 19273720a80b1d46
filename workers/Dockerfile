# Build from the repository's root: docker build -f workers/Dockerfile .
FROM python:3.12-slim
COPY pyproject.toml README.md /src/
COPY distq /src/distq
RUN pip install --no-cache-dir /src && rm -rf /src
WORKDIR /app
COPY workers/my_plugins.py .
USER 65532:65532
ENTRYPOINT ["distq"]
CMD ["worker"]
