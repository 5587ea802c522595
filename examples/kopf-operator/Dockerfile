FROM python:3.13-slim
RUN pip install --no-cache-dir kopf kubernetes
COPY cache_operator.py /
ENTRYPOINT ["kopf", "run", "--standalone", "--all-namespaces", "/cache_operator.py"]
