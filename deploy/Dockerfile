# One image for every service. From the repository's root: docker build -f deploy/Dockerfile .
# It has the extra `all` and the embedding model, but no nats-server, so give it NATS_URL. The packages and the model take
# 670 MB, by `du` on the same steps outside an image.
#
# An MCP server with a `command` must be installed in an image that extends this one. Build such a file after
# `docker compose build init`, make it bridge-agent's `image`, and name the installed program as the `command`:
#
#   FROM taskyard:local
#   USER root
#   RUN apt-get update && apt-get install --yes --no-install-recommends git nodejs npm
#   RUN npm install --global @modelcontextprotocol/server-filesystem
#   RUN python -m venv /opt/mcp && /opt/mcp/bin/pip install mcp-server-git
#   USER 10001:10001
FROM python:3.11.16-slim-trixie AS base

FROM base AS build
WORKDIR /build
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PIP_CONSTRAINT=/build/requirements.txt
COPY requirements.txt ./
RUN pip install --quiet hatchling
COPY pyproject.toml README.md ./
COPY libs libs
COPY services services
# requirements.txt also lists the development tools, so it only constrains the versions.
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m hatchling build --target wheel \
    && python -m venv --without-pip /opt/taskyard \
    && pip --python /opt/taskyard/bin/python install --quiet "$(echo dist/*.whl)[all]" \
    && rm -rf /opt/taskyard/lib/*/site-packages/pandas/tests /opt/taskyard/lib/*/site-packages/numpy/*/tests
# This fails unless the model's files have their known checksums. To use a mirror, pass --build-arg HF_ENDPOINT=URL.
ARG HF_ENDPOINT
RUN TASKYARD_CACHE=/build/cache /opt/taskyard/bin/python -c \
    "from taskyard.config import settings; from taskyard_embeddings import model_files; model_files.fetch_model(settings.load_settings())" \
    && mv /build/cache/models/* /opt/taskyard/model

FROM base
# A new volume that is mounted on /data or /cache takes that folder's owner.
RUN groupadd --gid 10001 taskyard \
    && useradd --uid 10001 --gid 10001 --no-log-init --no-create-home --home-dir /tmp taskyard \
    && install --directory --owner 10001 --group 10001 /data /cache
# The base image has no bytecode, and a read-only container would compile what it imports at each start and health check.
RUN python -m compileall -q -x '/(site-packages|tests?|idlelib|lib2to3)/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')"
COPY --from=build /opt/taskyard /opt/taskyard
# Only /data, /cache and /tmp are written to, so the root file system can be read-only.
ENV PATH=/opt/taskyard/bin:$PATH \
    HOME=/tmp \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    TASKYARD_DATA=/data \
    TASKYARD_EMBEDDINGS=/opt/taskyard/model \
    TASKYARD_LOG_FORMAT=json
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["taskyard"]
