//! Respells MATCH_RECOGNIZE as sqlparser can read it. No user can write the empty name `""` that marks each change.
//!
//! | Written | Read |
//! |---|---|
//! | `(query) MATCH_RECOGNIZE` | `""((query)) MATCH_RECOGNIZE` |
//! | `A+?` | `A+` under a `?`, with no group between |
//! | `WITHIN span DEFINE` | `DEFINE "" AS span,` |
//! | `FINAL f(…)`, `RUNNING f(…)` | `"".final.f(…)`, `"".running.f(…)` |
//! | `SKIP TO A` | `SKIP TO LAST A` |

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::tokens::{is_reserved, is_word, syntax_error_near};
use crate::error::{Error, Result};

/// A MATCH_RECOGNIZE that has not ended.
struct Clause {
    /// How many parentheses are open directly within it.
    depth: usize,
    in_pattern: bool,
    in_within: bool,
}

fn mark() -> Token {
    Token::make_word("", Some('"'))
}

/// Whether the subquery of `""((query))` comes next.
pub fn opens_input(parser: &Parser) -> bool {
    let name = &parser.token_at(parser.index().wrapping_sub(2)).token;
    matches!(name, Token::Word(word) if word.value.is_empty()) && parser.get_current_token().token == Token::LParen
}

pub fn respell(written: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    if !written.iter().any(|it| is_word(&it.token, "match_recognize")) {
        return Ok(written);
    }
    let subqueries = subqueries_before_clauses(&written);
    let at = |index: usize| written.get(index).map_or(&Token::EOF, |it| &it.token);
    let (mut tokens, mut clauses, mut depth) = (Vec::new(), Vec::<Clause>::new(), 0usize);
    for (index, TokenWithSpan { token, span }) in written.iter().enumerate() {
        let follows = |back: usize, word: &str| is_word(at(index.wrapping_sub(back)), word);
        let is_direct = clauses.last().is_some_and(|clause| clause.depth == depth);
        let mut respelled = vec![token.clone()];
        match (token, clauses.last_mut()) {
            (Token::LParen, clause) => {
                depth += 1;
                match clause {
                    _ if subqueries[index] => respelled = vec![mark(), Token::LParen, Token::LParen],
                    Some(clause) if is_direct && follows(1, "pattern") => clause.in_pattern = true,
                    _ if follows(1, "match_recognize") => {
                        clauses.push(Clause { depth, in_pattern: false, in_within: false })
                    }
                    _ => {}
                }
            }
            (Token::RParen, clause) => {
                depth = depth.saturating_sub(1);
                respelled.extend(subqueries[index].then_some(Token::RParen));
                match clause {
                    Some(_) if is_direct => drop(clauses.pop()),
                    Some(clause) if clause.in_pattern && clause.depth == depth => {
                        clause.in_pattern = false;
                        clause.in_within = is_word(at(index + 1), "within");
                        if is_word(at(index + 1), "subset") {
                            let hint = "Name each variable, or use FILTER with CLASSIFIER() in MEASURES.";
                            return Err(Error::unsupported("SUBSET", hint).at(written[index + 1].span));
                        }
                    }
                    _ => {}
                }
            }
            (_, Some(Clause { in_pattern: true, .. })) => {
                respelled = pattern_symbols(token, *span)?;
                // Our limit on depth does not count these.
                let recent = tokens[tokens.len() - 2..].iter().map(|it: &TokenWithSpan| &it.token).chain(&respelled);
                if Vec::from_iter(recent).windows(3).any(|three| three.iter().all(|it| is_question(it))) {
                    return Err(syntax_error_near("?", *span));
                }
            }
            (_, Some(clause @ Clause { in_within: true, .. })) if is_direct => {
                if is_word(token, "within") {
                    respelled = vec![Token::make_keyword("DEFINE"), mark(), Token::make_keyword("AS")];
                } else if is_word(token, "define") {
                    (clause.in_within, respelled) = (false, vec![Token::Comma]);
                }
            }
            (Token::Word(_), Some(_))
                if is_direct && follows(2, "skip") && follows(1, "to") && is_word(at(index + 1), "pattern") =>
            {
                respelled.insert(0, Token::make_keyword("LAST"));
            }
            (Token::Word(_), Some(_)) if is_word(token, "final") || is_word(token, "running") => {
                let is_name = matches!(at(index + 1), Token::Word(_)) && !is_reserved(at(index + 1));
                if is_name && *at(index + 2) == Token::LParen && !is_word(at(index + 1), "pattern") {
                    respelled = vec![mark(), Token::Period, token.clone(), Token::Period];
                }
            }
            _ => {}
        }
        tokens.extend(respelled.into_iter().map(|token| TokenWithSpan::new(token, *span)));
    }
    Ok(tokens)
}

fn is_question(token: &Token) -> bool {
    matches!(token, Token::Placeholder(text) if text == "?")
}

/// Within PATTERN, each character of an operator stands alone.
fn pattern_symbols(token: &Token, span: Span) -> Result<Vec<Token>> {
    let text = token.to_string();
    let symbol = |character| match character {
        '*' => Ok(Token::Mul),
        '+' => Ok(Token::Plus),
        '|' => Ok(Token::Pipe),
        '^' => Ok(Token::Caret),
        '-' => {
            let hint = "Leave the rows out with WHERE, on a measure of CLASSIFIER().";
            Err(Error::unsupported("{- … -} in a PATTERN", hint).at(span))
        }
        '?' | '$' => Ok(Token::Placeholder(character.into())),
        _ => Err(syntax_error_near(&text, span)),
    };
    match token {
        Token::Word(_) if is_word(token, "permute") => Ok(vec![Token::make_keyword("PERMUTE")]),
        Token::Word(_) | Token::Number(..) | Token::Comma | Token::LBrace | Token::RBrace => Ok(vec![token.clone()]),
        _ => text.chars().map(symbol).collect(),
    }
}

/// By token, whether it opens or closes the subquery in `(query) [[AS] alias [(columns)]] MATCH_RECOGNIZE`.
fn subqueries_before_clauses(tokens: &[TokenWithSpan]) -> Vec<bool> {
    let at = |index: usize| tokens.get(index).map_or(&Token::EOF, |it| &it.token);
    let (mut marked, mut open) = (vec![false; tokens.len()], Vec::new());
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        open.extend((*token == Token::LParen).then_some(index));
        let Some(start) = open.pop_if(|_| *token == Token::RParen) else { continue };
        let before = at(start.wrapping_sub(1));
        if matches!(before, Token::Comma | Token::LParen) || is_word(before, "from") || is_word(before, "join") {
            let mut next = index + 1 + usize::from(is_word(at(index + 1), "as"));
            if matches!(at(next), Token::Word(_)) && !is_word(at(next), "match_recognize") && !is_reserved(at(next)) {
                next += 1;
                if *at(next) == Token::LParen {
                    next += (next + 1..).take_while(|it| matches!(at(*it), Token::Word(_) | Token::Comma)).count() + 2;
                }
            }
            let is_input = is_word(at(next), "match_recognize") && *at(next + 1) == Token::LParen;
            (marked[start], marked[index]) = (is_input, is_input);
        }
    }
    marked
}
