//! A running source's line to the coordinator. Sending waits while the coordinator has enough to do.

use std::any::Any;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{Failure, Piece, Positions, Source, SourceContext};
use crate::error::{Error, Result, SqlState};

#[derive(Clone)]
pub struct Feed {
    members: Arc<[Member]>,
    messages: mpsc::Sender<Message>,
    guide: Arc<dyn Guide>,
    is_divided: bool,
}

/// A stream or table that is being fed.
pub struct Member {
    pub source: Arc<dyn Source>,
    pub context: SourceContext,
    /// What was durable when the run began.
    pub positions: Positions,
}

/// What the coordinator hears, in order.
pub enum Message {
    Piece(Piece),
    Connected,
    Trouble(Error),
    Note(Option<String>),
    Stop(usize, Error),
    Flush(oneshot::Sender<()>),
    End(Result<(), Failure>),
}

/// What the coordinator would like next.
pub trait Guide: Send + Sync {
    fn records_max(&self) -> usize;
    fn furthest_behind(&self) -> Option<Arc<str>>;
}

impl Member {
    /// Its source, which in a group is of the type of the one that is run.
    pub fn source<S: Source>(&self) -> Option<&S> {
        (&*self.source as &dyn Any).downcast_ref()
    }
}

impl Feed {
    pub fn new(members: Vec<Member>, messages: mpsc::Sender<Message>, guide: Arc<dyn Guide>) -> Self {
        Self { members: members.into(), messages, guide, is_divided: false }
    }

    pub fn divided_if(self, is_divided: bool) -> Self {
        Self { is_divided, ..self }
    }

    /// Whether the partition with this number is for this node to read.
    pub fn has_share(&self, partition: usize) -> bool {
        !self.is_divided || partition % crate::cluster::nodes() == crate::cluster::node()
    }

    /// The source that is run, and then the others of its [group](super::Abilities::group).
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Those of the first member.
    pub fn positions(&self) -> &Positions {
        &self.members[0].positions
    }

    /// It fails once the run is over.
    pub async fn send(&self, piece: Piece) -> Result<()> {
        self.tell(Message::Piece(piece)).await
    }

    pub fn blocking_send(&self, piece: Piece) -> Result<()> {
        self.messages.blocking_send(Message::Piece(piece)).map_err(|_| over())
    }

    /// Says that all is well, and that each partition with a backlog has been named in a piece, if only an empty one.
    /// A piece with a body says the same. Until then the source is starting: it is not idle, and those that are read in step
    /// with it wait.
    pub async fn connected(&self) -> Result<()> {
        self.tell(Message::Connected).await
    }

    /// Shows an outage that the source rides out by itself, until it is next [connected](Self::connected).
    pub async fn trouble(&self, error: Error) -> Result<()> {
        self.tell(Message::Trouble(error)).await
    }

    /// Sets what `weir.sources` shows as the source's `note`.
    pub async fn note(&self, note: Option<String>) -> Result<()> {
        self.tell(Message::Note(note)).await
    }

    /// Stops one member of a group, whose further pieces are ignored. Later runs lack it, until the user resumes it or
    /// the server restarts.
    pub async fn stop(&self, member: usize, error: Error) -> Result<()> {
        self.tell(Message::Stop(member, error)).await
    }

    /// Waits until all that has been sent is durable. The last piece must not [continue](Piece::continues).
    pub async fn flush(&self) -> Result<()> {
        let (reply, durable) = oneshot::channel();
        self.tell(Message::Flush(reply)).await?;
        durable.await.map_err(|_| over())
    }

    /// How many records a piece should have at most, if it can be cut there. It is small under a low `max_rate`.
    pub fn records_max(&self) -> usize {
        self.guide.records_max()
    }

    /// Of the partitions that have a backlog and have given a row, the one with the earliest event time. To read a little of
    /// each partition, and then mostly this one, keeps the watermark moving.
    pub fn furthest_behind(&self) -> Option<Arc<str>> {
        self.guide.furthest_behind()
    }

    /// For a thread that works for the run, and has to end with it.
    pub fn is_over(&self) -> bool {
        self.messages.is_closed()
    }

    async fn tell(&self, message: Message) -> Result<()> {
        self.messages.send(message).await.map_err(|_| over())
    }
}

fn over() -> Error {
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "the source is no longer being read")
}
