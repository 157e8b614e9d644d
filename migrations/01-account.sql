-- The account that unstale connects with. It can read, and nothing else.
-- Put a password of your own, in quotes, where the marker is: until then this file is a syntax error.
-- Change the database's name too, and narrow '%' to the daemon's hosts if you can.

CREATE USER 'unstale'@'%' IDENTIFIED BY <password>;

-- To stream the binlog, and to ask where it ends. Neither can be granted on less than *.*,
-- so this account sees every database's changes: guard its password accordingly.
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'unstale'@'%';

-- To read column names and foreign keys, and to run the rules' queries. Grant whole databases:
-- a grant on some tables or columns hides the others, and their cascades, without an error.
GRANT SELECT ON shop.* TO 'unstale'@'%';
