//! The limits that the manual states, and statements that would take the server down if they could.

mod connections;
