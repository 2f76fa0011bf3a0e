//! Regular expressions, SIMILAR TO, and LIKE's escape character.
//!
//! Matching is the `regex` crate's, which takes linear time: it has no back references or lookaround,
//! and of several alternatives it prefers the first, where PostgreSQL prefers the longest.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::array::{ArrayRef, AsArray};
use regex::{Regex, RegexBuilder};

use super::array::text_arrays;
use super::text::append;
use super::{Call, Overload};
use crate::data::SqlType::{self, Boolean, Integer, Text};
use crate::error::{Error, Result, SqlState};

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

fn replace(text: &str, pattern: &Pattern, template: &str, out: &mut Vec<u8>) -> Result<bool> {
    let mut done = 0;
    for groups in pattern.regex.captures_iter(text).take(if pattern.global { usize::MAX } else { 1 }) {
        let whole = groups.get_match();
        append(out, &[&text[done..whole.start()]])?;
        done = whole.end();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('\\') {
            let (inserted, used) = match after.as_bytes().first() {
                Some(digit @ b'1'..=b'9') => {
                    (groups.get(usize::from(digit - b'0')).map_or("", |group| group.as_str()), 1)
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
    text_arrays(call, 3, |(text, source): (&str, &str), row, push| {
        let Some(groups) = plain_pattern(source, flags(call, row))?.regex.captures(text) else { return Ok(false) };
        groups
            .iter()
            .skip(usize::from(groups.len() > 1))
            .try_for_each(|group| push(group.map(|group| group.as_str())))?;
        Ok(true)
    })
}

fn split(call: &Call<'_>) -> Result<ArrayRef> {
    text_arrays(call, 3, |(text, source): (&str, &str), row, push| {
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
        Overload::new("regexp_count", [Text, Text], Integer, |call| {
            call.map(|(text, source)| Ok(pattern(source, "")?.regex.find_iter(text).count() as i32))
        }),
        Overload::new("regexp_substr", [Text, Text], Text, |call| {
            call.map(|(text, source)| Ok(pattern(source, "")?.regex.find(text).map(|found| found.as_str())))
        }),
        Overload::new("substring", [Text, Text], Text, |call| {
            call.map(|(text, source)| {
                let groups = pattern(source, "")?.regex.captures(text);
                Ok(groups.and_then(|groups| groups.get(usize::from(groups.len() > 1))).map(|group| group.as_str()))
            })
        }),
        Overload::new("regexp_replace", [Text, Text, Text], Text, |call| {
            call.write(|(text, source, template), out| replace(text, &*pattern(source, "")?, template, out))
        }),
        Overload::new("regexp_replace", [Text, Text, Text, Text], Text, |call| {
            call.write(|(text, source, template, flags), out| replace(text, &*pattern(source, flags)?, template, out))
        }),
        Overload::new("regexp_match", [Text, Text], texts(), first_match),
        Overload::new("regexp_match", [Text, Text, Text], texts(), first_match),
        Overload::new("regexp_split_to_array", [Text, Text], texts(), split),
        Overload::new("regexp_split_to_array", [Text, Text, Text], texts(), split),
        Overload::new("like_escape", [Text, Text], Text, |call| call.map(like_escape)),
        Overload::new("similar_to_escape", [Text, Text], Text, |call| call.map(similar_to)),
    ];
    let tests = [("~", "", true), ("~*", "i", true), ("!~", "", false), ("!~*", "i", false), ("regexp_like", "", true)];
    overloads.extend(tests.map(|(name, flags, wanted)| {
        Overload::new(name, [Text, Text], Boolean, move |call| {
            call.map(|(text, source)| Ok(pattern(source, flags)?.regex.is_match(text) == wanted))
        })
    }));
    overloads
}
