# Stands for any operand: it runs until it is told to stop.
FROM python:3.13-slim
USER 65532
ENTRYPOINT ["python", "-c", "import signal; signal.signal(signal.SIGTERM, lambda *_: None); signal.pause()"]
