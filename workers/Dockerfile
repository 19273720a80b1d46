# Build from the repository's root: docker build -t distq:0.3.0 -f workers/Dockerfile .
# The base needs glibc, and Python 3.11 or newer with venv as `python3`.
ARG BASE=docker.io/library/python:3.12-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all: PIP_NO_DEPS=1
WORKDIR /src
# scripts/pin writes these two. Nothing is installed that they do not name.
COPY workers/requirements.txt workers/build-requirements.txt ./
RUN python3 -m venv /opt/build && /opt/build/bin/pip install -r build-requirements.txt \
 && python3 -m venv /opt/distq && /opt/distq/bin/pip install -r requirements.txt
COPY pyproject.toml README.md ./
COPY distq distq
RUN /opt/build/bin/hatchling build --target wheel \
 && /opt/distq/bin/pip install dist/*.whl && /opt/distq/bin/pip check

FROM ${BASE}
COPY --from=build /opt/distq /opt/distq
RUN echo distq:x:65532:65532::/tmp:/usr/sbin/nologin >>/etc/passwd && echo distq:x:65532: >>/etc/group
WORKDIR /app
COPY examples/*.yaml examples/
# To use the template's plugins, also set DISTQ_PLUGINS=my_plugins.
COPY workers/my_plugins.py .
ENV PATH=/opt/distq/bin:$PATH PYTHONUNBUFFERED=1 DISTQ_METRICS_ADDRESS=::
USER 65532:65532
ENTRYPOINT ["distq"]
CMD ["worker"]
