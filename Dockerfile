# The reward server, with BigCodeBench's runtime and without torch. See docs/server.md.
FROM python:3.12-slim-bookworm

# OpenCV and soundfile load the three libraries. Debian keeps only the latest version of each package.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap build-essential libgl1 libglib2.0-0 libsndfile1 \
    && rm -rf /var/lib/apt/lists/*

ENV MURPHY_CACHE=/opt/murphy UV_PYTHON_INSTALL_DIR=/opt/python UV_NO_CACHE=1
WORKDIR /src
COPY . .
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint requirements.lock . \
    && murphy env build bigcodebench \
    && useradd --create-home --uid 1001 murphy

USER 1001
WORKDIR /home/murphy
EXPOSE 8080
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/health')"]
# It needs MURPHY_TOKEN, as every server beyond loopback does.
ENTRYPOINT ["murphy", "serve", "--host", "0.0.0.0"]
