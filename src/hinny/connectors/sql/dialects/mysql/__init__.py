"""MySQL and MariaDB, through PyMySQL."""

from hinny.connectors.sql.dialects.mysql.connection import MySQL

DIALECT = MySQL
