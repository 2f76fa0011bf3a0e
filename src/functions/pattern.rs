//! Regular expressions, SIMILAR TO, and LIKE's escape character.
//!
//! Matching is the `regex` crate's, which takes linear time: it has no back references or lookaround,
//! and of several alternatives it prefers the first, where PostgreSQL prefers the longest.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int32Type;
use regex::{CaptureLocations, Captures, Match, Regex, RegexBuilder};

use super::array::arrays_of_bytes;
use super::call::{self, VALUE_BYTES_MAX, check_size};
use super::text::{append, offset};
use super::{Call, Overload};
use crate::data::SqlType::{self, Boolean, Integer, Text};
use crate::error::{Error, Result, SqlState};

/// The name of the function that returns the rows of `regexp_matches`, each as the text of an array.
pub const MATCHES: &str = "matches as array";
const CACHED_PATTERNS_MAX: usize = 32;

struct Pattern {
    source: String,
    flags: String,
    regex: Regex,
    global: bool,
}

thread_local! {
    /// Compiling costs far more than matching a small batch.
    static CACHE: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

fn compile(source: &str, flags: &str) -> Result<Pattern> {
    let mut translated = String::with_capacity(source.len());
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match (character, if character == '\\' { characters.next() } else { None }) {
            (_, Some('y')) => translated.push_str(r"\b"),
            (_, Some('Y')) => translated.push_str(r"\B"),
            (_, Some('m')) => translated.push_str(r"\b{start}"),
            (_, Some('M')) => translated.push_str(r"\b{end}"),
            (_, Some('Z')) => translated.push_str(r"\z"),
            (_, Some('b')) => translated.push_str(r"\x08"),
            (_, Some(literal @ ('<' | '>'))) => translated.push(literal),
            (_, escaped) => translated.extend([character].into_iter().chain(escaped)),
        }
    }
    let mut builder = RegexBuilder::new(&if flags.contains('q') { regex::escape(source) } else { translated });
    builder.dot_matches_new_line(true);
    for flag in flags.chars() {
        match flag {
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            'n' | 'm' | 's' | 'p' | 'w' => {
                builder.multi_line("nmw".contains(flag)).dot_matches_new_line("sw".contains(flag))
            }
            'x' | 't' => builder.ignore_whitespace(flag == 'x'),
            'g' | 'q' => continue,
            _ => return Err(invalid(format!("invalid regular expression option: \"{flag}\""))),
        };
    }
    let regex = builder.build().map_err(|error| {
        let error = error.to_string();
        let reason = error.rsplit("error: ").next().unwrap_or_default();
        Error::new(SqlState::INVALID_REGULAR_EXPRESSION, format!("invalid regular expression: {reason}"))
    })?;
    Ok(Pattern { source: source.to_owned(), flags: flags.to_owned(), regex, global: flags.contains('g') })
}

/// The compiled pattern, from this thread's most recently used if it is among them.
fn pattern(source: &str, flags: &str) -> Result<Rc<Pattern>> {
    CACHE.with_borrow_mut(|cache| {
        let index = match cache.iter().position(|cached| cached.source == source && cached.flags == flags) {
            Some(index) => index,
            None => {
                cache.truncate(CACHED_PATTERNS_MAX - 1);
                cache.push(Rc::new(compile(source, flags)?));
                cache.len() - 1
            }
        };
        cache[..=index].rotate_right(1);
        Ok(cache[0].clone())
    })
}

/// As [`pattern`], for a function that looks for one match, or always for all.
fn plain_pattern(source: &str, flags: &str) -> Result<Rc<Pattern>> {
    if flags.contains('g') {
        return Err(invalid("this function does not support the \"global\" option"));
    }
    pattern(source, flags)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

/// The pattern of a call's last row, which is nearly always that of the next, and room for its groups.
#[derive(Default)]
struct Last<'a>(Option<([&'a str; 2], Rc<Pattern>, CaptureLocations)>);

impl<'a> Last<'a> {
    #[inline]
    fn get(&mut self, source: &'a str, flags: &'a str) -> Result<(&Pattern, &mut CaptureLocations)> {
        let is_same = |old: &str, new: &str| std::ptr::eq(old, new) || old == new;
        self.0.take_if(|([old_source, old_flags], ..)| !is_same(old_source, source) || !is_same(old_flags, flags));
        let (_, pattern, groups) = match &mut self.0 {
            Some(last) => last,
            none => pattern(source, flags)
                .map(|it| none.insert(([source, flags], it.clone(), it.regex.capture_locations())))?,
        };
        Ok((pattern, groups))
    }
}

/// The matches from `start` on, as PostgreSQL finds them: an empty one may come right after another.
fn matches<'t>(regex: &Regex, text: &'t str, start: Option<usize>) -> impl Iterator<Item = Match<'t>> {
    let mut next = start;
    std::iter::from_fn(move || {
        let found = regex.find_at(text, next?)?;
        let after = text[found.end()..].chars().next().map(|next| found.end() + next.len_utf8());
        next = if found.is_empty() { after } else { Some(found.end()) };
        Some(found)
    })
}

fn replace(
    text: &str,
    (pattern, groups): (&Pattern, &mut CaptureLocations),
    template: &str,
    out: &mut Vec<u8>,
) -> Result<bool> {
    let (mut done, has_groups) = (0, template.as_bytes().windows(2).any(|pair| matches!(pair, [b'\\', b'1'..=b'9'])));
    for whole in matches(&pattern.regex, text, Some(0)).take(if pattern.global { usize::MAX } else { 1 }) {
        // Finding groups is several times the work of finding a match.
        if has_groups {
            pattern.regex.captures_read_at(groups, text, whole.start());
        }
        append(out, &[&text[done..whole.start()]])?;
        done = whole.end();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('\\') {
            let (inserted, used) = match after.as_bytes().first() {
                Some(digit @ b'1'..=b'9') => {
                    (groups.get(usize::from(digit - b'0')).map_or("", |(start, end)| &text[start..end]), 1)
                }
                Some(b'&') => (whole.as_str(), 1),
                next => ("\\", usize::from(next == Some(&b'\\'))),
            };
            append(out, &[before, inserted])?;
            rest = &after[used..];
        }
        append(out, &[rest])?;
    }
    append(out, &[&text[done..]])
}

/// The optional third argument.
fn flags<'a>(call: &Call<'a>, row: usize) -> &'a str {
    call.arguments.get(2).map_or("", |flags| flags.array.as_string_view().value(flags.index(row)))
}

fn first_match(call: &Call<'_>) -> Result<ArrayRef> {
    arrays_of_bytes(call, 3, |(text, source): (&str, &str), row, push| {
        let Some(groups) = plain_pattern(source, flags(call, row))?.regex.captures(text) else { return Ok(false) };
        captured(&groups).try_for_each(push).map(|()| true)
    })
}

/// What the groups matched, or the whole match if there are none.
fn captured<'t>(groups: &Captures<'t>) -> impl Iterator<Item = Option<&'t str>> {
    groups.iter().skip(usize::from(groups.len() > 1)).map(|group| group.map(|group| group.as_str()))
}

fn all_matches(call: &Call<'_>) -> Result<ArrayRef> {
    let mut written = String::new();
    arrays_of_bytes(call, 3, |(text, source): (&str, &str), row, push| {
        let pattern = pattern(source, flags(call, row))?;
        for groups in pattern.regex.captures_iter(text).take(if pattern.global { usize::MAX } else { 1 }) {
            written.clear();
            for group in captured(&groups) {
                written.push(if written.is_empty() { '{' } else { ',' });
                let Some(group) = group else {
                    written.push_str("NULL");
                    continue;
                };
                let escaped =
                    group.chars().flat_map(|c| matches!(c, '"' | '\\').then_some('\\').into_iter().chain([c]));
                written.extend(['"'].into_iter().chain(escaped).chain(['"']));
                check_size(written.len(), VALUE_BYTES_MAX)?;
            }
            written.push('}');
            push(Some(&written))?;
        }
        Ok(true)
    })
}

/// Where `regexp_substr` and its kin look. They take any leading part of their arguments.
struct Search {
    /// The offset to start at, if the text reaches it.
    start: Option<usize>,
    /// How many matches to pass over.
    skipped: usize,
    pattern: Rc<Pattern>,
    group: usize,
    wants_end: bool,
}

impl Search {
    /// `optional` names the arguments after the text and the pattern.
    fn new(call: &Call<'_>, row: usize, (text, source): (&str, &str), optional: &[&str]) -> Result<Self> {
        let argument = |name| call.arguments.get(2 + optional.iter().position(|it| *it == name)?);
        let number = |name, range: RangeInclusive<i32>| {
            let value = argument(name).map(|it| it.array.as_primitive::<Int32Type>().value(it.index(row)));
            match value.unwrap_or(*range.start()) {
                value if range.contains(&value) => Ok((value - range.start()) as usize),
                value => Err(invalid(format!("invalid value for parameter \"{name}\": {value}"))),
            }
        };
        let start = number("start", 1..=i32::MAX)?;
        let flags = argument("flags").map_or("", |it| it.array.as_string_view().value(it.index(row)));
        Ok(Self {
            start: Some(offset(text, start)).filter(|at| *at < text.len() || start <= text.chars().count()),
            skipped: number("n", 1..=i32::MAX)?,
            wants_end: number("endoption", 0..=1)? == 1,
            group: number("subexpr", 0..=i32::MAX)?,
            pattern: plain_pattern(source, flags)?,
        })
    }

    fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = Match<'t>> {
        matches(&self.pattern.regex, text, self.start)
    }

    fn find<'t>(&self, text: &'t str) -> Option<Match<'t>> {
        let (found, regex) = (self.matches(text).nth(self.skipped)?, &self.pattern.regex);
        // A pattern without groups is its own first group.
        if self.group == 0 || (self.group == 1 && regex.captures_len() == 1) {
            return Some(found);
        }
        regex.captures_at(text, found.start())?.get(self.group)
    }
}

/// An overload for each number of the `optional` arguments.
fn searches(
    name: &'static str,
    optional: &'static [&'static str],
    result: SqlType,
    kernel: fn(&Call<'_>, &[&str]) -> Result<ArrayRef>,
) -> impl Iterator<Item = Overload> {
    (0..=optional.len()).map(move |count| {
        let types = optional[..count].iter().map(|name| if *name == "flags" { Text } else { Integer });
        Overload::new(name, [Text, Text].into_iter().chain(types), result.clone(), move |call| kernel(call, optional))
    })
}

fn search<'a, O: call::Output>(
    call: &Call<'a>,
    optional: &[&str],
    answer: impl Fn(&Search, &'a str) -> O,
) -> Result<ArrayRef> {
    let nulls = call.nulls();
    let mut rows = (0..call.rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
    call.map(|(text, source)| Ok(answer(&Search::new(call, rows.next().unwrap_or(0), (text, source), optional)?, text)))
}

fn split(call: &Call<'_>) -> Result<ArrayRef> {
    arrays_of_bytes(call, 3, |(text, source): (&str, &str), row, push| {
        let mut done = 0;
        for found in plain_pattern(source, flags(call, row))?.regex.find_iter(text) {
            if found.end() > done && found.start() < text.len() {
                push(Some(&text[done..found.start()]))?;
                done = found.end();
            }
        }
        push(Some(&text[done..])).map(|()| true)
    })
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    let mut characters = escape.chars();
    match (characters.next(), characters.next()) {
        (escape, None) => Ok(escape),
        _ => Err(Error::new(SqlState::INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character.")),
    }
}

/// Rewrites a LIKE pattern so that its escape character is the backslash.
fn like_escape((source, escape): (&str, &str)) -> Result<String> {
    let (escape, mut characters, mut rewritten) = (escape_character(escape)?, source.chars(), String::new());
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => rewritten.extend(['\\'].into_iter().chain(characters.next())),
            '\\' => rewritten.push_str(r"\\"),
            _ => rewritten.push(character),
        }
    }
    Ok(rewritten)
}

/// None for a pattern that ends in its escape character.
pub fn regex_for_like(pattern: &str) -> Option<String> {
    let (mut characters, mut parts) = (pattern.chars(), vec!["^".to_owned()]);
    while let Some(character) = characters.next() {
        parts.push(match character {
            '%' => ".*".into(),
            '_' => ".".into(),
            '\\' => regex::escape(&characters.next()?.to_string()),
            _ => regex::escape(&character.to_string()),
        });
    }
    parts.push("$".into());
    // Without them, the search can look for a word first, and stop at its first match.
    let start = if parts[1] == ".*" { 2 } else { 0 };
    let end = parts.len() - if parts[parts.len() - 2] == ".*" { 2 } else { 0 };
    Some(parts.get(start..end).unwrap_or_default().concat())
}

/// The regular expression for a SIMILAR TO pattern.
fn similar_to((source, escape): (&str, &str)) -> Result<String> {
    let (escape, mut characters, mut regex) = (escape_character(escape)?, source.chars(), String::from("^(?:"));
    let mut in_brackets = false;
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => regex.extend(['\\'].into_iter().chain(characters.next())),
            '%' if !in_brackets => regex.push_str(".*"),
            '_' if !in_brackets => regex.push('.'),
            '.' | '^' | '$' if !in_brackets => regex.extend(['\\', character]),
            '\\' => regex.push_str(r"\\"),
            _ => {
                in_brackets = character == '[' || (in_brackets && character != ']');
                regex.push(character);
            }
        }
    }
    Ok(regex + ")$")
}

pub(super) fn overloads() -> Vec<Overload> {
    let texts = || SqlType::Array(Box::new(Text));
    let mut overloads = vec![
        Overload::new("regexp_like", [Text, Text, Text], Boolean, |call| {
            call.map(|(text, source, flags)| Ok(plain_pattern(source, flags)?.regex.is_match(text)))
        }),
        Overload::new(MATCHES, [Text, Text], texts(), all_matches),
        Overload::new(MATCHES, [Text, Text, Text], texts(), all_matches),
        Overload::new("substring", [Text, Text], Text, |call| {
            let mut last = Last::default();
            call.map(|(text, source)| {
                let (pattern, groups) = last.get(source, "")?;
                let found =
                    pattern.regex.captures_read(groups, text).and_then(|_| groups.get(usize::from(groups.len() > 1)));
                Ok(found.map(|(start, end)| &text[start..end]))
            })
        }),
        Overload::new("regexp_replace", [Text, Text, Text], Text, |call| {
            let mut last = Last::default();
            call.write(|(text, source, template), out| replace(text, last.get(source, "")?, template, out))
        }),
        Overload::new("regexp_replace", [Text, Text, Text, Text], Text, |call| {
            let mut last = Last::default();
            call.write(|(text, source, template, flags), out| replace(text, last.get(source, flags)?, template, out))
        }),
        Overload::new("regexp_match", [Text, Text], texts(), first_match),
        Overload::new("regexp_match", [Text, Text, Text], texts(), first_match),
        Overload::new("regexp_split_to_array", [Text, Text], texts(), split),
        Overload::new("regexp_split_to_array", [Text, Text, Text], texts(), split),
        Overload::new("like_escape", [Text, Text], Text, |call| call.map(like_escape)),
        Overload::new("similar_to_escape", [Text, Text], Text, |call| call.map(similar_to)),
    ];
    overloads.extend(searches("regexp_count", &["start", "flags"], Integer, |call, optional| {
        search(call, optional, |search, text| search.matches(text).count() as i32)
    }));
    overloads.extend(searches("regexp_substr", &["start", "n", "flags", "subexpr"], Text, |call, optional| {
        search(call, optional, |search, text| search.find(text).map(|found| found.as_str()))
    }));
    let optional = &["start", "n", "endoption", "flags", "subexpr"];
    overloads.extend(searches("regexp_instr", optional, Integer, |call, optional| {
        search(call, optional, |search, text| {
            let place = search.find(text).map(|found| if search.wants_end { found.end() } else { found.start() });
            place.map_or(0, |offset| text[..offset].chars().count() as i32 + 1)
        })
    }));
    let tests = [("~", "", true), ("~*", "i", true), ("!~", "", false), ("!~*", "i", false), ("regexp_like", "", true)];
    overloads.extend(tests.map(|(name, flags, wanted)| {
        Overload::new(name, [Text, Text], Boolean, move |call| {
            let mut last = Last::default();
            call.map(|(text, source)| Ok(last.get(source, flags)?.0.regex.is_match(text) == wanted))
        })
    }));
    overloads
}
