-- The `orders` workload: nine columns that take a little over 200 bytes a row as text.

CREATE TABLE orders (
    id          bigint         PRIMARY KEY,
    customer_id integer        NOT NULL,
    status      text           NOT NULL,
    total       numeric(12, 2) NOT NULL,
    note        text,
    attrs       jsonb,
    paid        boolean        NOT NULL,
    created_at  timestamptz    NOT NULL,
    ref         uuid           NOT NULL
);

-- For the peers. It precedes their slots because decoding sees the catalog as of each change.
CREATE PUBLICATION peers FOR TABLE orders;

-- Every value follows from the id, so all runs move the same bytes.
CREATE FUNCTION made_up_orders(low bigint, high bigint) RETURNS SETOF orders
LANGUAGE sql STABLE AS $$
    SELECT n,
           (n * 7919 % 100000)::integer,
           CASE n % 4 WHEN 0 THEN 'new' WHEN 1 THEN 'paid' WHEN 2 THEN 'shipped' ELSE 'returned' END,
           (n % 99991 * 0.01)::numeric(12, 2),
           md5('first half ' || n) || md5('second half ' || n),
           jsonb_build_object('channel', 'web', 'gift', n % 5 = 0, 'items', n % 9),
           n % 2 = 0,
           '2026-01-01T00:00:00Z'::timestamptz + n * '1000123 microseconds'::interval,
           md5('ref ' || n)::uuid
    FROM generate_series(low, high) AS n
$$;

-- Inserts ids 1 to `total`, 100 to a transaction. `last_change` lies between the last row and its
-- commit, so a reader that stops there has no later WAL to get through first.
CREATE PROCEDURE fill_orders(total bigint, INOUT last_change pg_lsn DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    done bigint := 0;
BEGIN
    WHILE done < total LOOP
        INSERT INTO orders SELECT * FROM made_up_orders(done + 1, least(done + 100, total));
        last_change := pg_current_wal_insert_lsn();
        COMMIT;
        done := done + 100;
    END LOOP;
END
$$;
