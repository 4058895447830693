FROM python:3.14.8-slim-trixie

# LightGBM needs libgomp, and the health checks need curl. They are not pinned, because Debian keeps only the newest build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl libgomp1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/mfg-ops
COPY constraints.txt pyproject.toml README.md ./
COPY mfg_ops mfg_ops
# PyPI's torch depends on several gigabytes of CUDA libraries. constraints.txt pins every version.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --no-cache-dir --constraint constraints.txt ".[celery]" \
    && rm -r mfg_ops
COPY dags dags
COPY docker docker

# A named volume inherits the owner of the directory that it is mounted on.
RUN useradd --uid 50000 --create-home plant \
    && install --directory --owner plant /var/lib/airflow /var/lib/airflow/logs /var/lib/mlflow
USER 50000
WORKDIR /home/plant
CMD ["mfg-ops", "--help"]
