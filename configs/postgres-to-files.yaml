# Copies tables and then follows their changes: into the topics shop.SCHEMA.TABLE, and from there into out/.
#
#   DATABASE_URL=postgres://user:password@localhost/db TABLES=public.orders acequia run configs/postgres-to-files.yaml
#
# The server needs wal_level=logical. This creates a replication slot, which holds WAL until it is dropped:
# see docs/postgres.md.
name: shop
source:
  postgres:
    url: ${DATABASE_URL}
    tables:
      - ${TABLES:-public.*}
      # A table with no primary key can have its inserts captured:
      # - { name: public.audit, operations: [insert] }
---
name: shop-archive
topics: ["shop.*"]
sink:
  file:
    to: out
    roll: { time: 5s } # A file is finished after a minute by default.
