# The stand-in operator with one build's assets. The context is the folder of all the scenarios.
FROM python:3.13-slim
RUN python -c "import yaml" || pip install --no-cache-dir pyyaml
COPY --chown=65532 stand-in/asset_operator.py /
ARG BUILD
COPY --chown=65532 ${BUILD} /build
USER 65532
ENTRYPOINT ["python", "-u", "/asset_operator.py", "/build"]
