//! Files, in the `--files` directories or in an object store.

mod blob;
mod reader;
mod source;
mod store;
mod tracked;
mod watch;

pub use source::FileSource;
