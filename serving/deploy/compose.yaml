# One CPU server, with Prometheus and Grafana. docs/operations.md has the command.
name: tabcap

services:
  tabcap:
    image: tabcap:0.2.0
    build:
      context: ../..
      dockerfile: serving/deploy/Dockerfile.cpu
    # The repository's owner, since `tabcap deploy` records the active version there.
    user: "${TABCAP_UID:?set it to the output of id -u}"
    environment:
      TABCAP_API_KEY: "${TABCAP_API_KEY:?choose a key for callers}"
      TABCAP_ADMIN_KEY: "${TABCAP_ADMIN_KEY:?choose another key for deploying}"
    volumes:
      - "${TABCAP_REPOSITORY:-../../build/model_repository}:/models"
    ports:
      - "127.0.0.1:8001:8001"
    shm_size: 2gb
    stop_grace_period: 90s
    cap_drop: [ALL]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    extra_hosts:
      - host.docker.internal:host-gateway
    ports:
      - "127.0.0.1:9090:9090"
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:?choose a password for Grafana}"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tabcap.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/tabcap.json:/etc/grafana/dashboards/tabcap.json:ro
    ports:
      - "127.0.0.1:3000:3000"
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  prometheus:
