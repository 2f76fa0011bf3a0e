//! Tests that need psql and PostgreSQL installed.

mod flights;
mod oracle;
mod psql;
