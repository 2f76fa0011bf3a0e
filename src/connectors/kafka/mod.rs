//! Kafka, as a source and as a sink, through librdkafka.
//!
//! The source joins no consumer group. It assigns itself every partition, and a partition's position is the offset to
//! read next. It reads only what has been committed.

mod cluster;
mod debezium;
mod messages;
mod poller;
mod replay;
mod results;
mod rows;
mod sink;
mod source;

pub use self::sink::KafkaSink;
pub use self::source::KafkaSource;
