# From the top of the repository: docker build --file config/docker/Dockerfile --tag taskbell .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/taskbell \
    && /opt/taskbell/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres]'

FROM python:3.11-slim
RUN groupadd --gid 10001 taskbell \
    && useradd --uid 10001 --gid 10001 --create-home taskbell \
    && install -d -m 700 -o taskbell -g taskbell /home/taskbell/.taskbell
COPY --from=build /opt/taskbell /opt/taskbell
# A new volume starts with these settings. After that, the file is the volume's own.
COPY --chown=taskbell:taskbell --chmod=600 config/docker/taskbell.toml /home/taskbell/.taskbell/taskbell.toml
ENV PATH=/opt/taskbell/bin:$PATH
USER 10001:10001
WORKDIR /home/taskbell
VOLUME /home/taskbell/.taskbell
EXPOSE 8765
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8765, timeout=5); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["taskbell"]
CMD ["serve"]
