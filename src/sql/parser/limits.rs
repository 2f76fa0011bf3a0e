//! Limits on a statement's size and shape, checked on its tokens before any tree is built.
//!
//! A chain such as `1 + 1 + …` is parsed by a loop, but its tree is cloned, walked and dropped by
//! recursion, so it is too late to measure the tree. Instead each keyword and symbol counts as one
//! level, which can only overestimate, and items side by side count as the deepest of them.

use std::sync::LazyLock;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use regex::Regex;

use crate::error::{Error, Result, SqlState};

/// A syntax tree takes a few hundred bytes for each value in the text.
const TEXT_BYTES_MAX: usize = 16 << 20;
pub const DEPTH_MAX: usize = 500;
/// Queries and joins that stand side by side in the text are stacked in a plan.
const RELATIONS_MAX: usize = 500;
/// sqlparser reads a subquery in FROM once for each parenthesis that opens right before it.
const READINGS_MAX: usize = 256;

pub fn check_length(text: &str) -> Result<()> {
    if text.len() <= TEXT_BYTES_MAX {
        return Ok(());
    }
    let message = format!("query text is longer than {} MB", TEXT_BYTES_MAX >> 20);
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Load many rows with COPY."))
}

/// Refuses a text that would take more than about `bytes_max` to parse and plan, before any of that is taken.
pub fn check_memory(text: &str, bytes_max: usize) -> Result<()> {
    const TOKEN_BYTES: usize = 500;
    const STATEMENT_BYTES: usize = 12_000;
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)'[^']*'|"[^"]*"|\$\$.*?\$\$|--[^\n]*|/\*.*?\*/|\w+|."#).expect("it is valid")
    });
    check_length(text)?;
    if text.len() <= bytes_max / STATEMENT_BYTES {
        return Ok(());
    }
    let mut bytes = 0;
    for token in TOKEN.find_iter(text) {
        bytes += match token.as_str() {
            ";" => STATEMENT_BYTES,
            blank if blank.trim().is_empty() => size_of::<TokenWithSpan>() * 2,
            _ => TOKEN_BYTES,
        };
        if bytes > bytes_max {
            let error =
                Error::out_of_memory(format!("query text would take more than {} MiB to plan", bytes_max >> 20));
            return Err(error.with_hint("Load many rows with COPY, or send fewer statements at a time."));
        }
    }
    Ok(())
}

pub fn too_complex() -> Error {
    Error::new(SqlState::STATEMENT_TOO_COMPLEX, "statement is too complex").with_hint(format!(
        "A statement can nest or chain about {DEPTH_MAX} operators, and name {RELATIONS_MAX} relations. \
         Write a long chain of ORs as an IN list."
    ))
}

/// The inside of a pair of brackets, or of CASE … END.
#[derive(Default)]
struct Group {
    is_case: bool,
    in_from: bool,
    /// A BETWEEN waits for its AND, which does not end the operand.
    in_between: bool,
    readings: usize,
    deepest_item: usize,
    /// The ANDs and ORs of the current item, and the deepest of their finished operands.
    connectives: usize,
    deepest_operand: usize,
    /// The operators of the current operand, and the deepest of its finished groups.
    operators: usize,
    deepest_group: usize,
}

impl Group {
    fn depth(&self) -> usize {
        self.deepest_item.max(self.connectives + self.deepest_operand.max(self.operators + self.deepest_group))
    }

    fn end_operand(&mut self) {
        self.deepest_operand = self.deepest_operand.max(self.operators + self.deepest_group);
        (self.operators, self.deepest_group) = (0, 0);
    }

    fn end_item(&mut self) {
        self.deepest_item = self.depth();
        (self.connectives, self.deepest_operand, self.operators, self.deepest_group) = (0, 0, 0, 0);
    }
}

#[derive(Default)]
struct Shape {
    outer: Vec<Group>,
    group: Group,
    relations: usize,
    /// How many parentheses opened just before this token.
    opened: usize,
}

impl Shape {
    fn open(&mut self, is_case: bool) {
        self.group.operators += 1;
        let inner = Group { is_case, readings: self.group.readings, ..Group::default() };
        self.outer.push(std::mem::replace(&mut self.group, inner));
    }

    fn close(&mut self) {
        if let Some(outer) = self.outer.pop() {
            let depth = std::mem::replace(&mut self.group, outer).depth();
            self.group.deepest_group = self.group.deepest_group.max(depth);
        }
    }

    /// No comma or closing bracket stands directly in a CASE.
    fn close_cases(&mut self) {
        while self.group.is_case {
            self.close();
        }
    }

    /// sqlparser takes any word for a name here and there, as in `1::when + 1`, so a keyword ends
    /// something only if it `is_beside_value`, where no expression could go on through it.
    fn keyword(&mut self, keyword: Keyword, is_beside_value: bool) {
        let group = &mut self.group;
        match keyword {
            Keyword::FROM => group.in_from = true,
            Keyword::WHERE | Keyword::GROUP | Keyword::ORDER | Keyword::WINDOW => group.in_from = false,
            Keyword::JOIN | Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT => self.relations += 1,
            Keyword::SELECT | Keyword::WITH if self.opened > 0 => {
                self.relations += 1;
                group.readings = group.readings.max(1) * self.opened;
            }
            Keyword::SELECT => group.in_from = false,
            Keyword::BETWEEN => group.in_between = true,
            _ => {}
        }
        match keyword {
            Keyword::NoKeyword => {}
            Keyword::CASE => self.open(true),
            Keyword::AND if group.in_between => group.in_between = false,
            _ if !is_beside_value => group.operators += 1,
            Keyword::END if group.is_case => self.close(),
            Keyword::WHEN | Keyword::THEN | Keyword::ELSE | Keyword::UNION | Keyword::SELECT => group.end_item(),
            Keyword::AND | Keyword::OR => {
                group.end_operand();
                group.connectives += 1;
            }
            _ => group.operators += 1,
        }
    }

    fn is_within_limits(&self) -> bool {
        self.outer.len() + self.group.depth() <= DEPTH_MAX
            && self.relations <= RELATIONS_MAX
            && self.group.readings <= READINGS_MAX
    }
}

fn is_value(token: &Token) -> bool {
    match token {
        Token::Word(word) => {
            matches!(word.keyword, Keyword::NoKeyword | Keyword::NULL | Keyword::TRUE | Keyword::FALSE)
        }
        _ => matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_)),
    }
}

pub fn check_shape(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut shape = Shape::default();
    let mut previous = &Token::EOF;
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        match token {
            _ if is_value(token) => {}
            Token::SemiColon => shape = Shape::default(),
            Token::Comma => {
                shape.close_cases();
                shape.relations += usize::from(shape.group.in_from);
                shape.group.end_item();
            }
            Token::LParen | Token::LBracket | Token::LBrace => shape.open(false),
            Token::RParen | Token::RBracket | Token::RBrace => {
                shape.close_cases();
                shape.close();
            }
            Token::Word(_) if *previous == Token::Period => {}
            Token::Word(word) => {
                let precedes_value = tokens.get(index + 1).is_some_and(|next| is_value(&next.token));
                shape.keyword(word.keyword, is_value(previous) || *previous == Token::RParen || precedes_value);
            }
            _ => shape.group.operators += 1,
        }
        shape.opened = if *token == Token::LParen { shape.opened + 1 } else { 0 };
        previous = token;
        if !shape.is_within_limits() {
            return Err(too_complex().at(*span));
        }
    }
    Ok(())
}
