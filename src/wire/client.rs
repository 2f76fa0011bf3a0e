//! The client's side of a session: what it is told, and the ways in which it can interrupt a statement.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use pgwire::messages::response::{CommandComplete, ReadyForQuery, TransactionStatus as WireStatus};
use pgwire::messages::startup::ParameterStatus;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::socket::{Frame, Input, MESSAGE_BYTES_MAX, Output, Severity, Socket, free_buffers, has_spare_room};
use super::{Failure, Outcome};
use crate::coordinator::{Notice, Settings, TransactionStatus};
use crate::error::{Error, SqlState};

/// A session that has been quiet for so long gives back its large buffers.
const QUIET: Duration = Duration::from_millis(100);

pub struct Client {
    pub input: Input,
    pub output: Output,
    notices: mpsc::Receiver<Notice>,
    interrupts: Interrupts,
    /// As they stood when the last statement began.
    settings: Settings,
    /// As the client knows them.
    reported: Settings,
    /// One that BEGIN has opened, or that statements are in until the next Sync.
    in_transaction: bool,
    /// How long the session may now wait for its client.
    patience: Option<Duration>,
}

struct Interrupts {
    shutdown: CancellationToken,
    cancel_requests: watch::Receiver<()>,
    deadline: Option<Instant>,
}

fn canceled(cause: &str) -> Error {
    Error::new(SqlState::QUERY_CANCELED, format!("canceling statement due to {cause}"))
}

impl Interrupts {
    /// Far cheaper than waiting for [`Self::next`], which most work is done too soon to need.
    fn is_due(&self) -> bool {
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        is_late || self.cancel_requests.has_changed().unwrap_or(false) || self.shutdown.is_cancelled()
    }

    async fn next(&mut self) -> Failure {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return canceled("statement timeout").into();
        }
        let deadline = self.deadline;
        let timeout = async {
            tokio::time::sleep_until(deadline?).await;
            Some(())
        };
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => shutting_down(),
            Ok(()) = self.cancel_requests.changed() => canceled("user request").into(),
            Some(()) = timeout => canceled("statement timeout").into(),
        }
    }

    /// Interrupts are looked at first, so that work which is always ready can still be stopped.
    async fn guard<T>(&mut self, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        tokio::select! {
            biased;
            failure = self.next() => Err(failure),
            outcome = work => outcome,
        }
    }
}

fn shutting_down() -> Failure {
    let ordered = || Error::new(SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command");
    Failure::Fatal(crate::cluster::loss_so_far().cloned().unwrap_or_else(ordered))
}

async fn idled_out(patience: Option<Duration>, in_transaction: bool) -> Failure {
    let Some(patience) = patience else { return std::future::pending().await };
    tokio::time::sleep(patience).await;
    let (state, what) = match in_transaction {
        true => (SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT, "idle-in-transaction"),
        false => (SqlState::IDLE_SESSION_TIMEOUT, "idle-session"),
    };
    Failure::Fatal(Error::new(state, format!("terminating connection due to {what} timeout")))
}

impl Client {
    pub fn new(
        socket: Socket,
        notices: mpsc::Receiver<Notice>,
        cancel_requests: watch::Receiver<()>,
        shutdown: CancellationToken,
        settings: &Settings,
    ) -> Self {
        let Socket { input, mut output } = socket;
        for (name, value) in settings.reported() {
            output.send(ParameterStatus::new(name.into(), value));
        }
        let interrupts = Interrupts { shutdown, cancel_requests, deadline: None };
        Self {
            input,
            output,
            notices,
            interrupts,
            settings: settings.clone(),
            reported: settings.clone(),
            in_transaction: false,
            patience: None,
        }
    }

    pub async fn close(self, reason: Failure) {
        Socket { input: self.input, output: self.output }.close(reason).await;
    }

    /// Output waits for a Sync or a Flush, so that a pipeline is answered in one write.
    /// CopyData that is left over from a failed COPY is dropped.
    pub async fn next_message(&mut self, settings: &Settings) -> Outcome<Frame> {
        (self.interrupts.deadline, self.patience) = (None, settings.idle_timeout(self.in_transaction));
        if self.output.is_full() {
            self.deliver().await?;
        }
        loop {
            if let Some(frame) = self.input.take(MESSAGE_BYTES_MAX, |_| {})? {
                return Ok(frame);
            }
            let has_spare_room = has_spare_room(&self.input, &self.output);
            tokio::select! {
                biased;
                read = self.interrupts.shutdown.run_until_cancelled(self.input.read()) => read.ok_or_else(shutting_down)??,
                failure = idled_out(self.patience, self.in_transaction) => return Err(failure),
                () = async { tokio::time::sleep(QUIET).await }, if has_spare_room => free_buffers(&mut self.input, &mut self.output),
            }
            // A request that came while nothing ran has nothing to cancel.
            self.interrupts.cancel_requests.mark_unchanged();
        }
    }

    pub fn begin_statement(&mut self, settings: &Settings) {
        self.interrupts.deadline = settings.statement_timeout().and_then(|timeout| Instant::now().checked_add(timeout));
        (self.in_transaction, self.patience) = (true, settings.idle_timeout(true));
        if !settings.is_unchanged_from(&self.settings) {
            self.settings = settings.clone();
        }
    }

    /// Waits for `work`, passing notices on meanwhile, and drops it if the statement is interrupted.
    pub async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Outcome<T> {
        let mut work = pin!(work);
        if !self.interrupts.is_due()
            && let Poll::Ready(value) = futures::poll!(&mut work)
        {
            return Ok(value);
        }
        let mut has_notices = false;
        loop {
            let notice = tokio::select! {
                biased;
                failure = self.interrupts.next() => return Err(failure),
                value = &mut work => return Ok(value),
                flushed = self.output.flush(), if has_notices => flushed.map(|()| None)?,
                Some(notice) = self.notices.recv(), if !has_notices => Some(notice),
                () = self.input.closed() => return Err(Failure::Disconnected),
            };
            has_notices = notice.is_some();
            notice.into_iter().for_each(|notice| self.send_notice(notice));
        }
    }

    /// Waits for work that must not be dropped, such as a commit.
    pub async fn wait_to_the_end<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                value = &mut work => return value,
                Some(notice) = self.notices.recv() => self.send_notice(notice),
            }
        }
    }

    /// Writes the output so far as part of a statement, which can be interrupted meanwhile.
    pub async fn flush(&mut self) -> Outcome {
        self.interrupts.guard(self.output.flush()).await
    }

    /// Reads more COPY data, which can be interrupted too.
    pub async fn read_copy_data(&mut self) -> Outcome {
        self.input.expect_much();
        tokio::select! {
            biased;
            read = self.interrupts.guard(self.input.read()) => read,
            failure = idled_out(self.patience, true) => Err(failure),
        }
    }

    /// Writes the output so far between statements.
    pub async fn deliver(&mut self) -> Outcome {
        tokio::select! {
            biased;
            flushed = self.output.flush() => flushed,
            () = self.interrupts.shutdown.cancelled() => Err(shutting_down()),
            failure = idled_out(self.patience, self.in_transaction) => Err(failure),
        }
    }

    fn send_notice(&mut self, notice: Notice) {
        match (notice, self.settings.client_min_messages()) {
            (_, "error") | (Notice::Notice(_), "warning") => {}
            (Notice::Notice(notice), _) => self.output.report(Severity::Notice, &notice, ""),
            (Notice::Warning(warning), _) => self.output.report(Severity::Warning, &warning, ""),
        }
    }

    fn send_notices(&mut self) {
        while let Ok(notice) = self.notices.try_recv() {
            self.send_notice(notice);
        }
    }

    pub fn complete(&mut self, tag: String) {
        self.send_notices();
        self.output.send(CommandComplete::new(tag));
    }

    /// `text` is the statement's, for the error's position.
    pub fn send_error(&mut self, error: &Error, text: &str) {
        if error.state == SqlState::INTERNAL_ERROR {
            tracing::error!("{error}");
        }
        self.send_notices();
        self.output.report(Severity::Error, error, text);
    }

    pub async fn ready(&mut self, settings: &Settings, status: TransactionStatus) -> Outcome {
        self.send_notices();
        if !settings.is_unchanged_from(&self.reported) {
            let known = std::mem::replace(&mut self.reported, settings.clone()).reported();
            for (name, value) in settings.reported().into_iter().filter(|setting| !known.contains(setting)) {
                self.output.send(ParameterStatus::new(name.into(), value));
            }
        }
        self.output.send(ReadyForQuery::new(match status {
            TransactionStatus::Idle => WireStatus::Idle,
            TransactionStatus::Open => WireStatus::Transaction,
            TransactionStatus::Failed => WireStatus::Error,
        }));
        self.in_transaction = status != TransactionStatus::Idle;
        self.patience = settings.idle_timeout(self.in_transaction);
        self.deliver().await
    }
}
