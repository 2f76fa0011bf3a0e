//! Text to tokens without white space, respelled where sqlparser would misread PostgreSQL or Flink.

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Word};

use crate::error::{Error, Result, SqlState};

const WINDOW_FUNCTIONS: [&str; 5] = ["tumble", "hop", "cumulate", "session", "count_window"];
/// The name of the argument that the first key of `SESSION(rows PARTITION BY key, …)` becomes.
pub const PARTITION_BY: &str = "partition by";
/// How an error starts that quotes a token.
pub const NEAR: &str = "syntax error at or near";

pub fn tokenize(text: &str, dialect: &dyn Dialect) -> Result<Vec<TokenWithSpan>> {
    let mut raw = Vec::with_capacity((text.len() / 2).min(1024));
    Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut raw).map_err(|error| {
        let message = match error.message.as_str() {
            "Unterminated string literal" | "Unterminated encoded string literal" => {
                "unterminated quoted string".into()
            }
            other => format!("syntax error: {}", other.to_lowercase()),
        };
        Error::new(SqlState::SYNTAX_ERROR, message).at(error.location.span_to(error.location))
    })?;
    raw.retain(|token| !matches!(token.token, Token::Whitespace(_)));

    let mut tokens: Vec<TokenWithSpan> = Vec::with_capacity(raw.len());
    // For each parenthesis that is open, whether it holds a window's arguments.
    let mut open = Vec::new();
    let mut is_sink = false;
    for TokenWithSpan { token, span } in raw {
        let back = |n: usize| tokens.len().checked_sub(n).map_or(&Token::SemiColon, |index| &tokens[index].token);
        let opens_sink_options = is_sink && open.is_empty() && token == Token::LParen && is_word(back(1), "with");
        is_sink = token != Token::SemiColon && (is_sink || (is_word(back(1), "create") && is_word(&token, "sink")));
        match token {
            Token::LParen => open.push(is_window(back(1))),
            Token::RParen => _ = open.pop(),
            _ => {}
        }
        let in_window = open.last() == Some(&true);
        let respelled = match &token {
            Token::Word(word) if word.value.is_empty() => {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "zero-length delimited identifier").at(span));
            }
            Token::Word(word) if word.keyword == Keyword::TABLE && *back(1) == Token::SemiColon => {
                vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
            }
            // sqlparser would take a sink's options for hints on the last table of its query.
            Token::LParen if opens_sink_options => {
                let with = tokens.len() - 1;
                tokens.insert(with, TokenWithSpan::new(Token::SemiColon, tokens[with].span));
                vec![Token::LParen]
            }
            // Flink's `TUMBLE(TABLE t, …)`.
            Token::Word(word)
                if word.keyword == Keyword::TABLE && in_window && matches!(back(1), Token::LParen | Token::RArrow) =>
            {
                Vec::new()
            }
            Token::Word(word)
                if word.keyword == Keyword::BY
                    && in_window
                    && is_word(back(1), "partition")
                    && *back(2) != Token::LParen =>
            {
                tokens.pop();
                vec![Token::Comma, Token::make_word(PARTITION_BY, Some('"')), Token::RArrow]
            }
            Token::Word(_) if is_word(&token, "isnull") && *back(1) != Token::Period && !is_word(back(1), "as") => {
                vec![Token::make_keyword("IS"), Token::make_keyword("NULL")]
            }
            // sqlparser has no ASOF LEFT JOIN, but has a flag for GLOBAL.
            Token::Word(word) if is_word(back(1), "asof") && matches!(word.keyword, Keyword::LEFT | Keyword::OUTER) => {
                if word.keyword == Keyword::LEFT {
                    tokens.insert(tokens.len() - 1, TokenWithSpan::new(Token::make_keyword("GLOBAL"), span));
                }
                continue;
            }
            Token::Word(word) if is_foreign(word.keyword) => {
                vec![Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() })]
            }
            _ => {
                append(&mut tokens, token, span)?;
                continue;
            }
        };
        tokens.extend(respelled.into_iter().map(|token| TokenWithSpan::new(token, span)));
    }
    Ok(tokens)
}

/// Ordinary names, which sqlparser would take for the clauses of other databases.
fn is_foreign(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(keyword, CLUSTER | DISTRIBUTE | MINUS | OPEN | OUTPUT | PREWHERE | SAMPLE | SETTINGS | SORT | TOP)
}

/// A string continues on a later line; sqlparser would take the second part for an alias.
fn append(tokens: &mut Vec<TokenWithSpan>, token: Token, span: Span) -> Result<()> {
    match (tokens.last_mut(), &token) {
        (
            Some(TokenWithSpan { token: Token::SingleQuotedString(head), span: whole }),
            Token::SingleQuotedString(tail),
        ) => {
            if whole.end.line == span.start.line {
                return Err(syntax_error_near(&token.to_string(), span));
            }
            head.push_str(tail);
            whole.end = span.end;
        }
        _ => tokens.push(TokenWithSpan::new(token, span)),
    }
    Ok(())
}

pub fn syntax_error_near(text: &str, span: Span) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, format!("{NEAR} \"{text}\"")).at(span)
}

/// Whether `token` is `word`, unquoted and in any case.
pub fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

fn is_window(token: &Token) -> bool {
    WINDOW_FUNCTIONS.iter().any(|name| is_word(token, name))
}

/// The words that PostgreSQL reserves and that start no expression.
pub fn is_reserved(token: &Token) -> bool {
    use Keyword::*;
    let Token::Word(word) = token else { return false };
    #[rustfmt::skip]
    let reserved = matches!(
        word.keyword,
        AND | AS | ASC | CHECK | COLLATE | COLUMN | CONSTRAINT | CREATE | DESC | DISTINCT | DO | ELSE | END | EXCEPT
            | FETCH | FOR | FOREIGN | FROM | GRANT | GROUP | HAVING | IN | INTERSECT | INTO | LIMIT | OFFSET | ON | OR
            | ORDER | PRIMARY | REFERENCES | RETURNING | SELECT | TABLE | THEN | TO | UNION | UNIQUE | USING | WHEN
            | WHERE | WINDOW | WITH
    );
    reserved
}

/// Finds the text of spans, at a cost linear in the whole as long as they are asked for in order.
pub struct Source<'a> {
    text: &'a str,
    offset: usize,
    location: Location,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, location: Location::new(1, 1) }
    }

    pub fn slice(&mut self, span: Span) -> &'a str {
        let start = self.seek(span.start);
        &self.text[start..self.seek(span.end).max(start)]
    }

    pub fn end(&mut self) -> Location {
        self.seek(Location::new(u64::MAX, 1));
        self.location
    }

    fn seek(&mut self, target: Location) -> usize {
        if target < self.location {
            *self = Self::new(self.text);
        }
        for character in self.text[self.offset..].chars() {
            if self.location >= target {
                break;
            }
            self.offset += character.len_utf8();
            let Location { line, column } = self.location;
            self.location =
                if character == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.offset
    }
}
