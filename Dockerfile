# This image has not been built: no Docker engine was at hand.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY api /source/api
COPY client /source/client
COPY engine /source/engine
COPY ipu_kernels /source/ipu_kernels
COPY jobs /source/jobs
COPY worker /source/worker
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --create-home tilewalk \
    && install --directory --owner tilewalk /data

USER tilewalk
ENV TILEWALK_DATA_DIR=/data
VOLUME /data

# The server listens on loopback only, so run the container with `--network host`.
ENTRYPOINT ["tilewalk"]
CMD ["serve"]
