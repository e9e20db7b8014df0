# Two targets:
#   docker build --target serving  -t clickgate-serving .   the service alone: no torch, Airflow or kfp
#   docker build --target pipeline -t clickgate .           everything; also the Kubeflow components' image
# BASE is any Debian image whose `python3` is Python 3.11 to 3.13, with venv.
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS wheel
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
COPY constraints.txt /source/
RUN python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir --constraint /source/constraints.txt uv \
    && python3 -m venv --without-pip /opt/clickgate
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/clickgate
COPY . /source
RUN uv build --wheel --out-dir /wheel /source

FROM wheel AS serving-packages
RUN uv pip install --constraint /source/constraints.txt "$(ls /wheel/*.whl)[serve]"

FROM wheel AS pipeline-packages
# `cpu`, or a CUDA build such as `cu130` for training on a GPU.
ARG TORCH_BACKEND=cpu
# Where PyTorch's index is out of reach: a folder or an address that holds a wheel of torch.
ARG TORCH_WHEELS=
RUN if [ -n "$TORCH_WHEELS" ]; then torch="--find-links=$TORCH_WHEELS"; else torch="--torch-backend=$TORCH_BACKEND"; fi \
    && uv pip install --constraint /source/constraints.txt "$torch" "$(ls /wheel/*.whl)[all,delta,kafka,mlflow,ray]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home clickgate && install -d -o clickgate -g clickgate /workspace
# The home is /tmp so that the image also runs under another user, such as the workspace's owner.
ENV PATH=/opt/clickgate/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 10001
WORKDIR /workspace
ENTRYPOINT ["clickgate"]

FROM runtime AS serving
COPY --from=serving-packages /opt/clickgate /opt/clickgate
EXPOSE 3000
HEALTHCHECK --start-period=2m CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3000, timeout=5); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
# It refuses to start unless CLICKGATE_TOKEN is set.
CMD ["serve", "--host", "0.0.0.0", "--port", "3000"]

FROM runtime AS pipeline
COPY --from=pipeline-packages /opt/clickgate /opt/clickgate
HEALTHCHECK --interval=5m CMD ["clickgate", "--version"]
CMD ["--help"]
