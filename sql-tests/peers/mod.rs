//! Tests that need psql and PostgreSQL installed.

mod flights;
mod nested;
mod nexmark;
mod oracle;
mod psql;
