//! One binary for all the targets, as each takes long to link. An input's first byte picks its target, unless
//! `WEIR_FUZZ_TARGET` names one. `docs/architecture.md` has the commands.

#![no_main]

#[path = "../sql-tests/fuzzing/targets.rs"]
mod targets;

use std::sync::LazyLock;

use targets::{Scratch, TARGETS};

static SCRATCH: LazyLock<Scratch> = LazyLock::new(Scratch::new);
static CHOSEN: LazyLock<Option<usize>> = LazyLock::new(|| {
    let wanted = std::env::var("WEIR_FUZZ_TARGET").ok()?;
    Some(TARGETS.iter().position(|(name, _)| *name == wanted).expect("there is such a target"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((first, input)) = input.split_first() {
        _ = TARGETS[CHOSEN.unwrap_or(usize::from(*first) % TARGETS.len())].1(input, &SCRATCH);
    }
});
