# This image has not been built: no Docker engine was at hand. A test runs its install step.
FROM python:3.11-slim

# For a device's libraries: `[torch]`, and Debian's packages.
ARG EXTRAS=""
ARG PACKAGES=""

WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY api api
COPY client client
COPY engine engine
COPY examples examples
COPY ipu_kernels ipu_kernels
COPY jobs jobs
COPY worker worker
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"
RUN if [ -n "$PACKAGES" ]; then apt-get update \
    && apt-get install --yes --no-install-recommends $PACKAGES && rm -r /var/lib/apt/lists; fi
RUN useradd --create-home --uid 10001 tilewalk && install --directory --owner tilewalk /data

USER 10001
WORKDIR /data
ENV TILEWALK_DATA_DIR=/data
VOLUME /data
EXPOSE 8000

# For the server. A worker has no port, and shows its health in /v1/devices.
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python3", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["tilewalk"]
CMD ["serve", "--host", "0.0.0.0"]
