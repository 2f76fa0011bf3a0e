//! The [`Workload`] on a disk that loses power, fails and rots. The outcome must be the right answer or
//! a refusal that names the file. For a long run:
//!
//! ```text
//! WEIR_TEST_ROUNDS=500 cargo test --release --test sql faults::
//! ```

mod consumers;
mod disk;
mod engine;
mod erasure;
mod sources;

use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rustix::io::Errno;

use self::disk::{Call, Disk, Fault, Image};
use self::engine::Engine;
use crate::harness::Report;
use crate::workload::{Excuse, NO_EXCUSE, Workload, excused, for_each_seed};

const STEPS_MAX: usize = 16;
const SERIALIZATION_FAILURE: &str = "40001";
const DISK_FULL: &str = "53100";
const IO_ERROR: &str = "58030";
const DATA_CORRUPTED: &str = "XX001";

const CHANGES: &[Call] = &[Call::Write, Call::Sync, Call::Create, Call::Rename, Call::SyncDirectory];

/// The calls at which to stop, and within how many of them. The rare ones are the steps of a checkpoint.
const MOMENTS: [(&[Call], usize); 4] =
    [(CHANGES, 200), (&[Call::Sync], 20), (&[Call::Rename], 4), (&[Call::SyncDirectory], 4)];

/// What fails, and how.
const FAILURES: [(&[Call], Errno); 7] = [
    (&[Call::Write, Call::Create], Errno::NOSPC),
    (CHANGES, Errno::NOSPC),
    (&[Call::Create], Errno::NOSPC),
    (&[Call::Sync], Errno::IO),
    (&[Call::Sync, Call::SyncDirectory], Errno::IO),
    (&[Call::SyncDirectory], Errno::IO),
    (&[Call::Write, Call::Rename], Errno::IO),
];

#[test]
fn a_power_loss_takes_nothing_that_was_acknowledged() {
    with_restarts(3, |engine, workload, _, random| {
        let &(calls, count_max) = MOMENTS.choose(random).unwrap();
        engine.disk.freeze_after(calls, random.random_range(0..count_max));
        write(&engine, workload, 2 * STEPS_MAX, &|_| engine.disk.is_frozen());
        engine.crash(random)
    });
}

#[test]
fn a_failing_disk_stops_writes_until_it_mends_and_not_reads() {
    with_restarts(2, |engine, workload, directory, random| {
        let &(calls, error) = FAILURES.choose(random).unwrap();
        let code = if error == Errno::NOSPC { DISK_FULL } else { IO_ERROR };
        let failed = |error: &Report| error.code == code && names(error, directory);
        engine.disk.set_fault(Some(random_fault(calls, error, random)));
        write(&engine, workload, STEPS_MAX, &failed);
        if engine.disk.keeps_failing(Call::Write) || engine.disk.keeps_failing(Call::Sync) {
            let probe = workload.writers[0].probe(&mut engine.connect());
            assert!(excused("a write", probe, &failed).is_none(), "a write succeeded that cannot be durable");
        }
        workload.verify(&mut engine.connect(), NO_EXCUSE);
        if random.random_bool(0.7) {
            engine.disk.set_fault(None);
            write(&engine, workload, STEPS_MAX / 2, NO_EXCUSE);
        }
        engine.crash(random)
    });
}

/// Reads fail, or find that what a failed sync did not write is gone. A view that met with that stays
/// out of order, so this is done to a copy.
#[test]
fn what_cannot_be_read_is_refused_by_name_and_no_write_is_lost() {
    with_restarts(1, |engine, workload, _, random| {
        write(&engine, workload, STEPS_MAX, NO_EXCUSE);
        let image = engine.crash(random);

        let (directory, mut workload) = (tempfile::tempdir().unwrap(), workload.clone());
        let directory = directory.path();
        let unreadable = |error: &Report| [IO_ERROR, DATA_CORRUPTED].contains(&&*error.code) && names(error, directory);
        let engine = recover(image.clone(), directory, random);
        let calls: &[Call] = if random.random() { &[Call::Read] } else { &[Call::Sync] };
        engine.disk.set_fault(Some(Fault { evicts: true, ..random_fault(calls, Errno::IO, random) }));
        write(&engine, &mut workload, STEPS_MAX, &unreadable);
        workload.verify(&mut engine.connect(), &unreadable);
        engine.disk.set_fault(None);
        write(&engine, &mut workload, STEPS_MAX / 2, &unreadable);

        let engine = recover(engine.crash(random), directory, random);
        workload.verify_writes(&mut engine.connect(), NO_EXCUSE);
        workload.verify_views(&mut engine.connect(), &unreadable);
        engine.kill();
        image
    });
}

#[test]
fn a_flipped_bit_is_harmless_or_refused_by_name() {
    with_restarts(1, |engine, workload, _, random| {
        write(&engine, workload, STEPS_MAX, NO_EXCUSE);
        // No power loss: right after one, damage to the last commit cannot be told from a torn write.
        let image = if random.random() {
            engine.kill()
        } else {
            let disk = engine.disk.clone();
            engine.close().unwrap();
            disk.freeze()
        };
        for _ in 0..2 {
            use_damaged_copy(image.clone(), workload.clone(), random);
        }
        image
    });
}

/// The damage comes before or after the start, and must not be made to look sound by later work.
fn use_damaged_copy(image: Image, mut workload: Workload, random: &mut StdRng) -> Option<()> {
    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::new(image, directory.path(), random.random());
    let early = random.random_bool(0.7).then(|| disk.flip_a_bit());
    let opened = Engine::open(&disk, directory.path(), random);
    let file = early.unwrap_or_else(|| disk.flip_a_bit());
    println!("flipped a bit in {}", file.display());
    let damaged = |error: &Report| error.code == DATA_CORRUPTED && names(error, &file);

    let engine = excused("opening", opened, &damaged)?;
    workload.verify(&mut engine.connect(), &damaged);
    write(&engine, &mut workload, STEPS_MAX / 4, &damaged);
    excused("closing", engine.close(), &damaged);
    let engine = excused("opening again", Engine::open(&disk, directory.path(), random), &damaged)?;
    workload.verify(&mut engine.connect(), &damaged);
    engine.kill();
    Some(())
}

/// Runs `round` on a sound database, again and again. Whatever it leaves on the disk must recover.
fn with_restarts(default_rounds: usize, round: impl Fn(Engine, &mut Workload, &Path, &mut StdRng) -> Image) {
    for_each_seed(default_rounds, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let mut engine = recover(Image::default(), directory, random);
        let mut workload = Workload::create(&mut engine.connect(), random);
        for _ in 0..rounds {
            let image = round(engine, &mut workload, directory, random);
            engine = recover(image, directory, random);
            workload.verify_recovery(&mut engine.connect());
        }
        engine.close().unwrap();
    });
}

/// Sometimes the power goes again during recovery.
fn recover(mut image: Image, directory: &Path, random: &mut StdRng) -> Engine {
    while random.random_bool(0.3) {
        let disk = Disk::new(image, directory, random.random());
        disk.freeze_after(CHANGES, random.random_range(0..12));
        excused("opening", Engine::open(&disk, directory, random), &|_| disk.is_frozen()).map(Engine::kill);
        image = disk.freeze();
        image.lose_power(random);
    }
    let disk = Disk::new(image, directory, random.random());
    Engine::open(&disk, directory, random).unwrap_or_else(|error| panic!("recovery failed: {error}"))
}

/// Every writer takes `steps` steps at once, or fewer if the disk freezes.
fn write(engine: &Engine, workload: &mut Workload, steps: usize, excuse: Excuse) {
    // A commit fails too if it has read one that then fails.
    let excuse: Excuse = &|error| excuse(error) || (error.code == SERIALIZATION_FAILURE && engine.disk.has_failed());
    std::thread::scope(|scope| {
        for writer in &mut workload.writers {
            scope.spawn(move || {
                let mut connection = engine.connect();
                for _ in (0..steps).take_while(|_| !engine.disk.is_frozen()) {
                    writer.step(&mut connection, excuse);
                }
            });
        }
    });
}

/// It starts soon, and strikes once, a few times or until it is taken away.
fn random_fault(calls: &'static [Call], error: Errno, random: &mut StdRng) -> Fault {
    let (successes, failures) =
        (random.random_range(0..36) / random.random_range(1..6), [1, 3, usize::MAX].choose(random));
    let fault = Fault { calls, error, successes, failures: *failures.unwrap(), evicts: false };
    println!("{fault:?}");
    fault
}

/// Whether the error names this file, or one in this directory.
fn names(error: &Report, path: &Path) -> bool {
    error.to_string().contains(path.to_str().unwrap())
}
