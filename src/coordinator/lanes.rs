//! The two lanes that run views, and which view is on which.
//!
//! The *priority* lane has the views with a latency target, and all that they read. The *exact* lane has the rest. It
//! takes each step only after the priority lane has, along with what that did to the views that it reads. So it is never
//! ahead, and may be far behind.
//!
//! No result depends on the lane, so a move is not in the log. It is made while both lanes are at rest at one position.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::debt::Debt;
use super::engine::shutting_down;
use super::flow::{Flow, Package};
use super::publisher::{Lead, Publisher};
use super::registry::{Entry, Registry};
use crate::catalog::in_order;
use crate::error::Result;
use crate::optimizer::Network;
use crate::plan::RelationId;
use crate::runtime::{Bell, Lane, Priority, Step};
use crate::shedder::Controller;
use crate::state::Pool;

/// What a commit counts for, at least, against a lane's backlog.
const COMMIT_BYTES_MIN: usize = 16 << 10;
/// The priority lane's operators are numbered from here.
const PRIORITY_VERTICES: u64 = 1_000_000_000;
/// Views leave the priority lane only if the other is no further behind, as writers have to wait for it.
const LAG_TO_LEAVE_MAX: Duration = Duration::from_millis(100);

pub struct Track {
    pub flow: Flow,
    pub publisher: Arc<Publisher>,
}

pub struct Lanes {
    pub priority: Track,
    pub exact: Track,
    pub controller: Arc<Mutex<Controller>>,
    /// The priority lane's views, and the streams and tables that they read.
    urgent: Mutex<BTreeSet<RelationId>>,
    registry: Arc<Registry>,
    /// Bytes of commits that each lane may be behind by, before writers wait.
    rooms: [Arc<Semaphore>; 2],
    room_bytes: usize,
    /// For the exact lane, with commits that the priority lane reads too.
    backlog: Arc<Semaphore>,
    pub backlog_bytes: usize,
}

/// A commit's part of the priority lane's room, and of the exact one's.
#[derive(Default)]
pub struct Room([Option<OwnedSemaphorePermit>; 2]);

impl Lanes {
    pub fn start(
        size: (usize, usize),
        at: (u64, i64),
        (room_bytes, backlog_bytes): (usize, usize),
        (registry, pool, debt): (&Arc<Registry>, &Arc<Pool>, &Arc<Debt>),
    ) -> Result<Self> {
        let (bell, controller) = (Arc::<Bell>::default(), Arc::<Mutex<Controller>>::default());
        let track = |priority, network, lead| -> Result<Track> {
            let publisher = Arc::new(Publisher::new(at, registry.clone(), pool.clone(), debt.clone(), lead));
            let lane = Lane::start(size, priority, publisher.clone(), bell.clone())?;
            Ok(Track { flow: Flow::new(lane, network, registry.clone(), pool.clone()), publisher })
        };
        let exact = track(Priority::Normal, Network::default(), None)?;
        let lead = Lead::new(exact.flow.lane.nudge(), controller.clone());
        let priority = track(Priority::Urgent, Network::numbered_after(PRIORITY_VERTICES), Some(lead))?;
        let (rooms, backlog_bytes) =
            ([(); 2].map(|()| Arc::new(Semaphore::new(room_bytes))), backlog_bytes.max(room_bytes));
        let (backlog, urgent, registry) = (Arc::new(Semaphore::new(backlog_bytes)), Mutex::default(), registry.clone());
        Ok(Self { priority, exact, controller, urgent, registry, rooms, room_bytes, backlog, backlog_bytes })
    }

    pub fn both(&self) -> [&Track; 2] {
        [&self.priority, &self.exact]
    }

    pub fn of(&self, view: &Entry) -> &Track {
        if view.is_urgent() { &self.priority } else { &self.exact }
    }

    pub fn of_id(&self, view: RelationId) -> &Track {
        self.registry.get(view).map_or(&self.exact, |view| self.of(&view))
    }

    /// A position that a view has reached, even if it is being moved.
    pub fn position_of(&self, view: &Entry) -> u64 {
        let ahead = self.priority.publisher.gate.position();
        if view.is_urgent() { ahead } else { self.exact.publisher.gate.position() }
    }

    /// On each node.
    pub fn threads(&self) -> usize {
        self.exact.flow.lane.threads()
    }

    pub fn workers(&self) -> usize {
        self.threads() * crate::cluster::nodes()
    }

    pub async fn wait_for_room(&self, bytes: usize, is_urgent: bool) -> Result<Room> {
        let take = async |room: &Arc<Semaphore>| {
            let bytes = bytes.clamp(COMMIT_BYTES_MIN, self.room_bytes / 2) as u32;
            room.clone().acquire_many_owned(bytes).await.map(Some).map_err(|_| shutting_down())
        };
        Ok(Room(match is_urgent {
            true => [take(&self.rooms[0]).await?, take(&self.backlog).await?],
            false => [None, take(&self.rooms[1]).await?],
        }))
    }

    /// Gives both lanes the steps of a position.
    pub fn submit(&self, mut steps: Vec<Step>, rooms: Vec<Room>) {
        let mut followers: Vec<Step> = steps.iter_mut().map(Step::follower).collect();
        let (first, second): (Vec<_>, Vec<_>) = rooms.into_iter().map(|Room([first, second])| (first, second)).unzip();
        for (steps, room) in [(&mut steps, first), (&mut followers, second)] {
            if let Some(last) = steps.last_mut() {
                last.guard = Some(Box::new(room));
            }
        }
        self.priority.flow.lane.submit(steps);
        self.exact.flow.lane.submit(followers);
    }

    /// Waits until both have done all that they have been given.
    pub fn catch_up(&self) -> Result<()> {
        self.both().iter().try_for_each(|it| it.flow.lane.between_rounds(|_| ()).recv().map_err(|_| shutting_down()))
    }

    pub fn stop(&self) {
        self.rooms.iter().chain([&self.backlog]).for_each(|room| room.close());
        self.both().iter().for_each(|track| track.flow.lane.stop());
        self.both().iter().for_each(|track| track.publisher.gate.close());
    }

    fn wanted(&self) -> BTreeSet<RelationId> {
        let with_inputs = |view: Entry| {
            self.registry.upstream(&view.definition).unwrap_or_default().into_keys().chain([view.definition.id])
        };
        self.registry.wanting_priority().into_iter().flat_map(with_inputs).collect()
    }

    /// Whether some view has to move to the priority lane.
    pub fn needs_seating(&self) -> bool {
        !self.wanted().is_subset(&self.urgent.lock())
    }

    /// Moves each view to where it belongs. The caller keeps commits out.
    pub fn seat(&self) -> Result<()> {
        let mut wanted = self.wanted();
        if self.exact.publisher.lag() > LAG_TO_LEAVE_MAX {
            wanted.extend(self.urgent.lock().iter());
        }
        self.move_to(wanted)
    }

    /// The same for all views to the exact lane, until the next [`Self::seat`].
    pub fn gather(&self) -> Result<()> {
        self.move_to(BTreeSet::new())
    }

    fn move_to(&self, wanted: BTreeSet<RelationId>) -> Result<()> {
        let present = self.urgent.lock().clone();
        if wanted == present {
            return Ok(());
        }
        if !wanted.is_empty() {
            self.exact.flow.lane.give_way();
        }
        let moves =
            [(&wanted - &present, &self.exact, &self.priority), (&present - &wanted, &self.priority, &self.exact)];
        for ((ids, from, to), is_urgent) in moves.into_iter().zip([true, false]) {
            let entries = Vec::from_iter(ids.iter().filter_map(|id| self.registry.get(*id)));
            let views = entries.iter().map(|entry| entry.definition.clone()).filter(|it| it.materialized().is_some());
            let views = Vec::from_iter(in_order(views).iter().map(|view| view.id));
            let flag = move || entries.iter().for_each(|entry| entry.activity.is_urgent.store(is_urgent, SeqCst));
            // One that is about to be built need not wait for anything.
            if views.iter().all(|view| is_urgent && from.flow.network().place_of(*view).is_none()) {
                flag();
                continue;
            }
            self.catch_up()?;
            let taken = from.flow.edit(move |editor| {
                flag();
                let packages = Vec::from_iter(views.iter().filter_map(|view| Some((*view, editor.package(*view)?))));
                views.iter().rev().for_each(|view| editor.remove(*view));
                packages
            });
            let (packages, registry): (Vec<(RelationId, Package)>, _) =
                (taken.recv().map_err(|_| shutting_down())?, self.registry.clone());
            let mut live = packages.into_iter().filter(move |(view, _)| registry.get(*view).is_some());
            let adopted = to.flow.edit(move |editor| live.try_for_each(|(view, package)| editor.adopt(view, package)));
            adopted.recv().map_err(|_| shutting_down())??;
        }
        self.controller.lock().forget_all_but(|view| wanted.contains(&view));
        *self.urgent.lock() = wanted;
        Ok(())
    }
}
