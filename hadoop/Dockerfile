# The single-node Hadoop with nbayes and Airflow installed. Its context is the repository: see docker-compose.yaml.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl iproute2 openjdk-17-jre-headless procps python3 \
    && rm -rf /var/lib/apt/lists/*
ENV HADOOP_STATE=/var/hadoop HADOOP_HOME=/var/hadoop/home HADOOP_CONF_DIR=/var/hadoop/conf LANG=C.UTF-8
ENV PATH=/opt/venv/bin:/var/hadoop/home/bin:$PATH
WORKDIR /opt/nbayes

FROM runtime AS build
RUN apt-get update && apt-get install -y --no-install-recommends maven openjdk-17-jdk-headless python3-venv
COPY hadoop hadoop
RUN hadoop/cluster install
COPY pyproject.toml uv.lock ./
# The lock leaves out the HDFS provider's Kerberos libraries, which would need a compiler.
RUN python3 -m venv /opt/venv && pip install --no-cache-dir uv \
    && uv export --quiet --frozen --no-dev --extra hdfs --no-emit-project --output-file /tmp/requirements.txt \
    && pip uninstall --yes uv && pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt
COPY . .
RUN pip install --no-cache-dir . pytest && nbayes compile

FROM runtime
RUN useradd --create-home --uid 1000 hadoop && install -d --owner hadoop --mode 700 /var/airflow
COPY --from=build /opt/venv /opt/venv
COPY --from=build --chown=hadoop:hadoop /var/hadoop /var/hadoop
COPY examples examples
COPY hadoop hadoop
COPY pyproject.toml .
COPY tests tests
USER hadoop
# A first start formats HDFS, makes its directories and writes the class archive. A new volume copies the data.
RUN hadoop/cluster with true && rm -rf /var/hadoop/logs/*
CMD ["hadoop/cluster"]
