//! Sessions that keep their rows, for a query that needs each one, or an input that takes rows back.
//!
//! A retraction can split a session. A change to one that is shown costs all its rows, as each is output with its edges.

use arrow::datatypes::SchemaRef;

use super::Contents;
use super::stretch::{Lot, Run, Session, TIME_BYTES, Writes, time_bytes, time_in};
use crate::data::{BATCH_ROWS, Changes, Keys, Strings, batch_of};
use crate::error::Result;
use crate::operators::Output;
use crate::operators::agenda::decode;
use crate::operators::assign::time_columns;
use crate::state::Item;

pub struct Rows {
    pub output: SchemaRef,
}

impl Rows {
    /// Each piece comes with its session's start and end.
    fn output(&self, pieces: &[(Item, i64, i64)], sign: i64, out: &mut Output) -> Result<()> {
        let (fields, edges) = self.output.fields().split_at(self.output.fields().len() - 2);
        for pieces in pieces.chunks(BATCH_ROWS) {
            let mut columns = decode(pieces.iter().map(|(item, ..)| &item.bytes[TIME_BYTES..]).collect(), fields)?;
            let (starts, ends) = pieces.iter().map(|(_, start, end)| (*start, *end)).unzip();
            columns.extend(time_columns([starts, ends], edges[0].data_type()));
            let weights = pieces.iter().map(|(item, ..)| sign * item.weight).collect();
            out.push(Changes::weighted(batch_of(&self.output, columns, pieces.len())?, weights));
        }
        Ok(())
    }
}

impl Contents for Rows {
    fn emit(&mut self, lot: &Lot, sessions: &[&Session], weight: i64, out: &mut Output) -> Result<()> {
        let pieces = sessions.iter().flat_map(|it| lot.pieces(it).map(|piece| (piece, it.start, it.end)));
        self.output(&pieces.collect::<Vec<_>>(), weight, out)
    }

    fn rebuild(
        &mut self,
        lot: &Lot,
        runs: &[Run],
        input: &Changes,
        writes: &mut Writes,
        out: &mut Output,
    ) -> Result<()> {
        let (rows, mut items) = (Keys::new(input.rows.columns(), input.len()), Strings::default());
        for arrival in &lot.arrivals {
            items.bytes.extend(time_bytes(arrival.time));
            items.push(rows.get(arrival.row as usize));
        }
        let arrived =
            |at: usize| Item { bytes: items.get(at), weight: input.weight(lot.arrivals[at].row as usize), note: &[] };
        let (time_of, gap_us) = (|piece: &Item| time_in(piece.bytes).unwrap_or_default(), lot.lines.gap_us);

        let (mut pieces, mut shown) = (Vec::new(), Vec::new());
        for run in runs {
            run.arrivals.clone().for_each(|at| writes.push(run.key, arrived(at)));
            pieces.clear();
            pieces.extend(lot.sessions[run.sessions.clone()].iter().flat_map(|session| lot.pieces(session)));
            pieces.extend(run.arrivals.clone().map(arrived));
            pieces.sort_by_key(|piece: &Item| piece.bytes);
            pieces.dedup_by(|next, kept| (next.bytes == kept.bytes).then(|| kept.weight += next.weight).is_some());
            pieces.retain(|piece| piece.weight != 0);
            for session in pieces.chunk_by(|a, b| time_of(b) < time_of(a) + gap_us) {
                let (start, end) = (time_of(&session[0]), time_of(&session[session.len() - 1]) + gap_us);
                writes.expect(lot, run.key, end);
                shown.extend(session.iter().filter(|_| lot.lines.shows(end)).map(|piece| (*piece, start, end)));
            }
        }
        self.output(&shown, 1, out)
    }
}
