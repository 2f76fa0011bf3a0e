//! Tests that need psql and PostgreSQL installed.

mod access;
mod browsing;
mod drivers;
mod flights;
mod nested;
mod nexmark;
mod oracle;
mod psql;
mod terminal;
mod tls;
