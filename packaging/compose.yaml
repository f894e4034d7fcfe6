# Untested: it has not been started. docs/testing.md says how to run the system tests on it.
name: tidewire-testbed
services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --list
      interval: 5s
      retries: 30

  # OceanBase CE, its proxy and its Binlog Service, in their makers' image for tests.
  source:
    image: quay.io/oceanbase/obbinlog-ce:4.2.5-test
    ports: ["127.0.0.1:2883:2883"]
    healthcheck:
      test: obclient -h127.0.0.1 -P2883 -uroot@test -p123456 -Nse 'SHOW MASTER STATUS' | grep -q .
      interval: 10s
      retries: 60

  # Another cluster, as each test has a database of one name on both sides.
  target:
    image: oceanbase/oceanbase-ce:4.3.5-lts
    environment:
      MODE: mini
      OB_TENANT_PASSWORD: "123456"
    ports: ["127.0.0.1:2881:2881", "127.0.0.1:2882:2882"]
    healthcheck:
      test: obclient -h127.0.0.1 -P2881 -uroot@test -p123456 -e 'SELECT 1'
      interval: 10s
      retries: 60
