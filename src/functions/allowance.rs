//! Bounds the memory that functions build for one batch of rows, which the size of their input does not.
//!
//! Whoever evaluates expressions opens an account on its thread. A kernel asks before it builds much, and a large result
//! counts for as long as anything refers to it. A refusal is no fault of a row: it stands until the account is closed,
//! and fails all that was done within it, even if a TRY_CAST or another operand has made light of the error.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef};
use datafusion::logical_expr::ColumnarValue;

use crate::data::size::{bytes_of, is_copied};
use crate::error::{Error, Result};

/// So much may be built without asking, and more is asked for in such steps.
const STEP_BYTES: usize = 2 << 20;
/// A smaller result is not counted.
const COUNTED_BYTES_MIN: usize = 64 << 10;

/// For what is evaluated outside any query plan or view.
static DEFAULT_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

#[derive(Clone)]
pub enum Allowance {
    Fixed(usize),
    /// It is asked whether so many bytes may be held in all.
    Asked(Arc<dyn Fn(usize) -> Result<()> + Send + Sync>),
}

struct Account {
    allowance: Allowance,
    granted_bytes: usize,
    results: Vec<(Weak<dyn Array>, usize)>,
    /// Some of them may be gone by now.
    results_bytes: usize,
    kept_bytes: usize,
    refusal: Option<Error>,
}

thread_local!(static OPEN: RefCell<Option<Account>> = const { RefCell::new(None) });

/// The account that was open before, which is put back even after a panic.
struct Outer(Option<Account>);

impl Drop for Outer {
    fn drop(&mut self) {
        OPEN.set(self.0.take());
    }
}

impl Allowance {
    pub fn spend_on<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let (allowance, results) = (self.clone(), Vec::new());
        let account =
            Account { allowance, granted_bytes: STEP_BYTES, results, results_bytes: 0, kept_bytes: 0, refusal: None };
        let _outer = Outer(OPEN.replace(Some(account)));
        let outcome = work();
        refusal().map_or(Ok(outcome), Err)
    }
}

impl Account {
    fn require(&mut self, bytes: usize) -> Result<()> {
        let bytes = bytes.saturating_add(self.kept_bytes);
        if self.refusal.is_none() && self.results_bytes.saturating_add(bytes) > self.granted_bytes {
            self.results.retain(|(result, _)| result.strong_count() > 0);
            self.results_bytes = self.results.iter().map(|(_, bytes)| bytes).sum();
            self.granted_bytes = bytes.saturating_add(self.results_bytes + STEP_BYTES);
            self.refusal = match &self.allowance {
                Allowance::Fixed(limit) => (self.granted_bytes > *limit).then(|| too_much(*limit)),
                Allowance::Asked(grant) => grant(self.granted_bytes).err(),
            };
        }
        self.refusal.clone().map_or(Ok(()), Err)
    }
}

fn too_much(limit: usize) -> Error {
    Error::out_of_memory(format!("one batch of rows grows to more than {} MiB", limit >> 20))
}

pub fn set_default(bytes: usize) {
    DEFAULT_BYTES.store(bytes, Relaxed);
}

/// Within the account that is open, or else one of its own.
pub fn bounded<T>(work: impl FnOnce() -> T) -> Result<T> {
    let is_open = OPEN.with_borrow(Option::is_some);
    if is_open { Ok(work()) } else { Allowance::Fixed(DEFAULT_BYTES.load(Relaxed)).spend_on(work) }
}

pub fn refusal() -> Option<Error> {
    OPEN.with_borrow(|open| open.as_ref()?.refusal.clone())
}

/// For a result that is being built, and has grown or is about to grow to `bytes`.
#[inline]
pub fn require(bytes: usize) -> Result<()> {
    if bytes < STEP_BYTES { Ok(()) } else { ask(bytes) }
}

#[cold]
fn ask(bytes: usize) -> Result<()> {
    OPEN.with_borrow_mut(|open| open.as_mut().map_or(Ok(()), |account| account.require(bytes)))
}

/// Counts a result that has been built.
pub fn count(result: ArrayRef) -> Result<ArrayRef> {
    let held_bytes = if result.data_type().is_primitive() { 0 } else { result.get_buffer_memory_size() };
    if held_bytes < COUNTED_BYTES_MIN {
        return Ok(result);
    }
    OPEN.with_borrow_mut(|open| {
        let Some(account) = open else { return Ok(()) };
        let bytes = held_bytes.min(bytes_of(&result, 0..result.len()));
        account.results.push((Arc::downgrade(&result), bytes));
        account.results_bytes += bytes;
        account.require(0)
    })?;
    Ok(result)
}

/// Counts bytes that are kept for as long as the account is open.
pub fn keep(bytes: usize) -> Result<()> {
    OPEN.with_borrow_mut(|open| {
        let Some(account) = open else { return Ok(()) };
        account.kept_bytes += bytes;
        account.require(0)
    })
}

/// `value` for each of `rows`, which for a constant may be as many copies.
pub fn spread(value: ColumnarValue, rows: usize) -> Result<ArrayRef> {
    let ColumnarValue::Scalar(constant) = &value else { return Ok(value.into_array(rows)?) };
    if rows > 1 && is_copied(&constant.data_type()) {
        require(bytes_of(&constant.to_array()?, 0..1).saturating_mul(rows))?;
    }
    count(value.into_array(rows)?)
}
