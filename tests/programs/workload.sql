CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT, kind INTEGER, price REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
INSERT INTO item SELECT i, printf('item-%x', i * 2654435761 % 65521), i % 17, i * 0.37 FROM n;
CREATE INDEX by_name ON item(name);
CREATE TABLE log(id, old, new);
CREATE TRIGGER logged AFTER UPDATE ON item BEGIN INSERT INTO log VALUES(old.id, old.price, new.price); END;
UPDATE item SET price = price * 1.5 WHERE name LIKE '%ab%';
BEGIN; DELETE FROM item WHERE kind > 3; ROLLBACK;
SELECT kind, count(*), round(avg(price), 3), min(name) FROM item GROUP BY kind ORDER BY 3;
SELECT a.id, b.id FROM item a JOIN item b ON b.name > a.name AND b.name < a.name || 'g' LIMIT 20;
SELECT id, sum(new - old) OVER (ORDER BY id ROWS 2 PRECEDING) FROM log LIMIT 20;
SELECT json_group_array(json_object('n', upper(name))) FROM item WHERE id % 500 = 0;
SELECT date('2024-02-28', '+2 days'), hex(zeroblob(3)), 1e300 * 10, 9223372036854775807 + 1;
PRAGMA integrity_check;
