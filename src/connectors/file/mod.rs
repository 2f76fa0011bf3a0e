//! Files, in the `--files` directories or in an object store.

mod blob;
mod reader;
mod sink;
mod source;
mod store;
mod tracked;
mod watch;

pub use sink::FileSink;
pub use source::FileSource;
