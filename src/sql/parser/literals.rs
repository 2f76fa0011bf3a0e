//! The rows of a long INSERT that are nothing but plain literals. They are cut out of the text before it is parsed, as tokens
//! and trees for them would take many times as long as all the rest of the work.
//!
//! Only what every reading of SQL agrees on is taken: anything else leaves the whole statement to the parser.

use std::ops::Range;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, Value};
use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use regex::Regex;

use crate::data::find_byte;

const TEXT_BYTES_MIN: usize = 512;

static HEAD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)^\s*insert\s+into\s([\w\s.,()]|"[\w ]+")*?[\s)"]values\s*\("#).expect("it is a pattern")
});

#[derive(Clone, Debug, Default)]
pub struct Literals {
    /// Of the whole statement.
    text: String,
    /// Row after row.
    values: Vec<Range<u32>>,
    width: usize,
}

impl Literals {
    /// The statement with only its first row, in which what follows keeps its line and column, and its other rows.
    pub(super) fn cut_from(text: &str) -> Option<(String, Self)> {
        let start = HEAD.find(text).filter(|_| text.len() >= TEXT_BYTES_MIN)?.end() - 1;
        let mut scanner = Scanner { bytes: text.as_bytes(), at: start, values: Vec::new() };
        scanner.row()?;
        let (first_end, width) = (scanner.at, std::mem::take(&mut scanner.values).len());
        let mut end = first_end;
        while scanner.take(b',') {
            let before = scanner.values.len();
            scanner.row().filter(|()| scanner.values.len() == before + width)?;
            end = scanner.at;
        }
        let (cut, tail) = (&text[first_end..end], &text[end..]);
        let mut rest = text[..first_end].to_owned();
        if !matches!(tail.trim_ascii(), "" | ";") {
            let last_line = cut.rsplit('\n').next()?.chars().count();
            rest += &"\n".repeat(cut.matches('\n').count());
            rest +=
                &last_line.checked_sub(4).map_or_else(|| " ".repeat(last_line), |n| format!("/*{}*/", " ".repeat(n)));
        }
        Some((rest + tail, Self { text: text.into(), values: scanner.values, width }))
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.width.max(1)
    }

    /// None is DEFAULT. It has no span.
    #[inline]
    pub fn get(&self, row: usize, place: usize) -> Option<Expr> {
        let Range { start, end } = self.values[row * self.width + place];
        let (text, value) =
            (&self.text[start as usize..end as usize], |value: Value| Expr::Value(value.with_empty_span()));
        Some(match text.as_bytes()[0].to_ascii_lowercase() {
            b'\'' => {
                let inner = &text[1..text.len() - 1];
                let is_plain = find_byte(b'\'', inner.as_bytes()).is_none();
                value(Value::SingleQuotedString(if is_plain { inner.into() } else { inner.replace("''", "'") }))
            }
            b'-' => Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr: Box::new(value(Value::Number(text[1..].into(), false))),
            },
            b'n' => value(Value::Null),
            b'd' => return None,
            letter @ (b't' | b'f') => value(Value::Boolean(letter == b't')),
            _ => value(Value::Number(text.into(), false)),
        })
    }

    /// It goes through the text, so it is for errors.
    pub fn span(&self, row: usize, place: usize) -> Span {
        let before = &self.text[..self.values[row * self.width + place].start as usize];
        let column = before.rsplit('\n').next().map_or(0, |line| line.chars().count());
        let start = Location::new(before.matches('\n').count() as u64 + 1, column as u64 + 1);
        start.span_to(start)
    }
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    values: Vec<Range<u32>>,
}

impl Scanner<'_> {
    #[inline]
    fn skip(&mut self, wanted: fn(&u8) -> bool) -> usize {
        let count = self.bytes[self.at..].iter().take_while(|byte| wanted(byte)).count();
        self.at += count;
        count
    }

    #[inline]
    fn take_here(&mut self, byte: u8) -> bool {
        let is_next = self.bytes.get(self.at) == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        self.skip(u8::is_ascii_whitespace);
        self.take_here(byte)
    }

    fn row(&mut self) -> Option<()> {
        self.take(b'(').then_some(())?;
        loop {
            self.skip(u8::is_ascii_whitespace);
            let start = self.at;
            self.value()?;
            self.values.push(start as u32..self.at as u32);
            if !self.take(b',') {
                return self.take(b')').then_some(());
            }
        }
    }

    #[inline]
    fn value(&mut self) -> Option<()> {
        let start = self.at;
        // A doubled quote is two strings that touch.
        while self.take_here(b'\'') {
            self.at += find_byte(b'\'', &self.bytes[self.at..])? + 1;
        }
        let is_valid = if self.at > start {
            true
        } else if self.skip(u8::is_ascii_alphabetic) > 0 {
            let is = |word: &&str| word.as_bytes().eq_ignore_ascii_case(&self.bytes[start..self.at]);
            ["null", "true", "false", "default"].iter().any(is)
        } else {
            self.take_here(b'-');
            self.skip(u8::is_ascii_digit) > 0 && (!self.take_here(b'.') || self.skip(u8::is_ascii_digit) > 0)
        };
        is_valid.then_some(())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::ast::Spanned;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::super::{parse, statements};
    use crate::sql::statement::{InsertSource, Statement};

    /// Each value's text and where it starts, and all else about the statement.
    fn shown(mut statements: Vec<Statement>) -> (Vec<String>, String, usize) {
        let (mut values, mut cut_rows) = (Vec::new(), 0);
        if let Statement::Insert(insert) = &mut statements[0]
            && let InsertSource::Values(rows, more) = &mut insert.source
        {
            let show = |expr: &Option<_>, span| expr.as_ref().map_or("DEFAULT".into(), |it| format!("{it} {span:?}"));
            // sqlparser's span of a negative number leaves the minus out.
            let start = |it: &super::Expr, span: super::Span| (!it.to_string().starts_with('-')).then_some(span.start);
            values.extend(rows.iter().flatten().map(|it| show(it, it.as_ref().and_then(|it| start(it, it.span())))));
            for (row, place) in (0..more.rows()).flat_map(|row| (0..more.width).map(move |place| (row, place))) {
                let expr = more.get(row, place);
                values.push(show(&expr, expr.as_ref().and_then(|it| start(it, more.span(row, place)))));
            }
            cut_rows = std::mem::take(more).rows();
            rows.clear();
        }
        (values, format!("{statements:?}"), cut_rows)
    }

    #[test]
    fn rows_that_are_cut_out_read_as_the_parser_would_have_them() {
        let plain =
            ["1", "-2", "3.50", "'a'", "''", "'it''s'", "''''", "'\\'", "'é\n),('", "NULL", "True", "false", "default"];
        let odd = [
            "1e3",
            "1.",
            ".5",
            "- 1",
            "'a'\n'b'",
            "'a' 'b'",
            "E'\\''",
            "1+1",
            "nul",
            "1,2",
            "'x'::text",
            "$1",
            "--\n1",
            "'",
        ];
        let tails = [
            "",
            ";",
            " RETURNING a",
            "\nON CONFLICT DO NOTHING",
            " ORDER BY 1",
            "; SELECT 1",
            " x",
            ",",
            " UNION SELECT 1, 2",
        ];
        let (mut random, mut cut) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..300 {
            let mut value = || {
                *if random.random_bool(0.002) { odd.choose(&mut random) } else { plain.choose(&mut random) }.unwrap()
            };
            let rows = Vec::from_iter((0..60).map(|_| format!("({}, {})", value(), value())));
            let rows = rows.join([",", " ,\n", ",\r\n  "].choose(&mut random).unwrap());
            let text = format!("insert into \"my values\" (a, b) VALUES {rows}{}", tails.choose(&mut random).unwrap());
            let (quick, slow) = (parse(&text).map(shown), statements(&text).map(shown));
            cut += quick.as_ref().map_or(0, |it| it.2.min(1));
            assert_eq!(quick.map(|it| (it.0, it.1)), slow.map(|it| (it.0, it.1)), "{text}");
        }
        assert!(cut > 100, "{cut}");
    }
}
