//! What `cargo fuzz` does with coverage to guide it, here from a seed: sound inputs, changed at random.

mod seeds;
mod targets;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use self::targets::{Scratch, TARGETS};
use crate::workload::for_each_seed;

const INPUTS_PER_ROUND: usize = 150;
const EDGES: [&[u8]; 9] =
    [&[0], &[1], &[0x7f], &[0x80], &[0xff], &[0xff; 4], &[0x7f, 0xff, 0xff, 0xff], &[0xff; 9], b"99999999999999999999"];

fn mutate(seeds: &[Vec<u8>], random: &mut StdRng) -> Vec<u8> {
    let mut input = seeds.choose(random).unwrap().clone();
    for _ in 0..random.random_range(1..4) {
        let (other, at) = (seeds.choose(random).unwrap(), random.random_range(0..=input.len()));
        let new = match random.random_range(0..4) {
            0 => vec![input.get(at).unwrap_or(&0) ^ 1 << random.random_range(0..8)],
            1 => EDGES.choose(random).unwrap().to_vec(),
            2 => {
                other[random.random_range(0..other.len())..].iter().take(random.random_range(1..16)).copied().collect()
            }
            _ => Vec::new(),
        };
        // Most changes keep the length, which binary formats check first.
        let replaced = if random.random_bool(0.7) { new.len() } else { random.random_range(0..8) };
        input.splice(at..input.len().min(at + replaced), new);
    }
    input
}

#[test]
fn no_parser_panics() {
    let scratch = Scratch::new();
    for (name, target) in TARGETS {
        let (seeds, taken) = (seeds::of(name, &scratch), std::cell::Cell::new([0; 2]));
        let sound = seeds.iter().filter(|seed| target(seed, &scratch).is_ok()).count();
        assert!(sound > seeds.len() * 9 / 10, "only {sound} of the {} seeds of {name} are sound", seeds.len());
        for_each_seed(10, |random, rounds| {
            for input in (0..rounds * INPUTS_PER_ROUND).map(|_| mutate(&seeds, random)) {
                let outcome = catch_unwind(AssertUnwindSafe(|| target(&input, &scratch)));
                let is_taken = outcome.unwrap_or_else(|_| panic!("{name}: b\"{}\"", input.escape_ascii())).is_ok();
                taken.update(|[refused, taken]| [refused + usize::from(!is_taken), taken + usize::from(is_taken)]);
            }
        });
        assert!(!taken.get().contains(&0), "{name} refused and took {:?}", taken.get());
    }
}

#[test]
#[ignore = "writes the seeds to fuzz/corpus"]
fn make_corpus() {
    let scratch = Scratch::new();
    for (number, (name, _)) in TARGETS.iter().enumerate() {
        let file = |(at, seed): (usize, Vec<u8>)| (format!("{name}/{at}").into(), [vec![number as u8], seed].concat());
        let files = seeds::of(name, &scratch).into_iter().enumerate().map(file).collect();
        crate::formats::write_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus/parsers"), &files);
    }
}
