# Runs pytest with the plugin where the embedded backend has no Linux of its own. docs/mac.md has the commands.
# The full Python image has git, which a scenario's `ref` needs.
ARG BASE=python:3.13
FROM ${BASE}

COPY . /opt/pytest-opregress
RUN python -m pip install --no-cache-dir /opt/pytest-opregress

# The container runs with the caller's user id, which has no home here and may not own the mounted project.
# A new volume takes the mode of /cache.
RUN mkdir -m 1777 /cache && git config --system safe.directory '*'
ENV OPREGRESS_CACHE_DIR=/cache HOME=/tmp
USER 65532:65532
ENTRYPOINT ["pytest"]
