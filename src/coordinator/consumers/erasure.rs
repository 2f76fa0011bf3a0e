//! What an erasure means for consumers: they have until its purge to deliver what came before it, and its corrections.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Consumers;
use super::bookmark::Bookmark;
use super::report::State;
use crate::catalog::SinkMode;
use crate::coordinator::registry::Entry;
use crate::error::SqlState;
use crate::plan::RelationId;

impl Consumers {
    fn following<'a>(&self, relations: &'a BTreeSet<RelationId>) -> impl Iterator<Item = Arc<Bookmark>> + use<'a> {
        self.all().into_iter().filter(|bookmark| relations.contains(&bookmark.followed.id))
    }

    /// Lets no delivery from `relations` linger that has changes up to `position`.
    pub fn hurry(&self, relations: &BTreeSet<RelationId>, position: u64) {
        self.following(relations).for_each(|bookmark| bookmark.flush_through(position));
    }

    /// Before `followed` forgets what it was up to `position`: stops those that still need that, or may have it on disk.
    pub fn leave_behind(&self, followed: &Entry, position: u64) {
        for bookmark in self.following(&BTreeSet::from([followed.definition.id])) {
            bookmark.queue.lock().close_reader();
            let (place, history) = (bookmark.place(), &followed.relation.history);
            if place.start >= position || place.failure.is_some() || bookmark.report.borrow().has_reached(position) {
                continue;
            }
            let changes =
                history.follow(bookmark.began(followed), place.position(), position, followed.definition.shape());
            let is_behind = place.position() < position && changes.map_or(true, |mut it| it.next().is_some());
            let needs_history = bookmark.began(followed) < position
                && bookmark.definition().sink_mode() != Some(SinkMode::Complete)
                && (is_behind || place.owes_snapshot);
            let has_files = std::fs::read_dir(self.scratch_of(bookmark.id)).is_ok_and(|mut it| it.next().is_some());
            if needs_history || has_files {
                let why = "rows were deleted from its stream, and it had not caught up when erase_within had passed";
                bookmark.fail(SqlState::SNAPSHOT_TOO_OLD, why);
            } else if !is_behind && !place.owes_snapshot {
                bookmark.change(|place| place.through = place.through.max(position));
            }
        }
    }

    /// Removes what the failed sinks of `relations` had yet to send. Says whether all have stopped, and that is done.
    pub fn clear_stopped(&self, relations: &BTreeSet<RelationId>) -> bool {
        let clear = |sink: &Arc<Bookmark>| {
            let (report, scratch) = (sink.report.borrow().clone(), self.scratch_of(sink.id));
            let has_stopped = !report.has_thread || matches!(report.state, State::Failed(_));
            has_stopped && (std::fs::remove_dir_all(&scratch).is_ok() || !scratch.exists())
        };
        let failed = self.following(relations).filter(|it| it.read(|place| place.failure.is_some()));
        failed.filter(|sink| !clear(sink)).count() == 0
    }
}
