//! A place in the tokens, and the small pieces that every statement is made of.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token};

use super::dialect::WeirDialect;
use super::tokens::{Source, is_reserved, is_word, syntax_error_near, tokenize};
use super::{limits, patterns};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{Name, Setting, Word};

pub struct Reader<'a> {
    parser: Parser<'a>,
    dialect: &'a WeirDialect,
    source: Source<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, dialect: &'a WeirDialect) -> Result<Self> {
        limits::check_length(text)?;
        let tokens = patterns::respell(tokenize(text, dialect)?)?;
        limits::check_shape(&tokens)?;
        dialect.has_versions.set(tokens.iter().any(|it| is_word(&it.token, "system_time")));
        // Out of the way of our own limit, as sqlparser may answer its own by trying another reading.
        let parser =
            Parser::new(dialect).with_recursion_limit(4 * limits::DEPTH_MAX).with_tokens_with_locations(tokens);
        Ok(Self { parser, dialect, source: Source::new(text) })
    }

    pub fn peek(&self) -> &Token {
        self.peek_nth(0)
    }

    pub fn peek_nth(&self, n: usize) -> &Token {
        &self.parser.peek_nth_token_ref(n).token
    }

    /// The next token's text, if it is an unquoted word.
    pub fn peek_word(&self) -> Option<&str> {
        match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    /// Of the next token.
    pub fn span(&self) -> Span {
        self.parser.peek_token_ref().span
    }

    /// From `start` to the last token read.
    pub fn span_since(&self, start: Span) -> Span {
        start.start.span_to(self.parser.get_current_token().span.end)
    }

    pub fn text_since(&mut self, start: Span) -> String {
        self.source.slice(self.span_since(start)).to_owned()
    }

    pub fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub fn go_back_to(&mut self, start: Span) {
        while self.span() != start {
            self.parser.prev_token();
        }
    }

    pub fn at_end_of_statement(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    /// Whether the space-separated `words` come next.
    pub fn at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(n, word)| is_word(self.peek_nth(n), word))
    }

    /// Reads all of `words`, or nothing.
    pub fn take(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.advance());
        }
        found
    }

    /// Reads the first of `choices` that comes next.
    pub fn take_any<'c>(&mut self, choices: &[&'c str]) -> Option<&'c str> {
        choices.iter().copied().find(|words| self.take(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        words.split(' ').try_for_each(|word| if self.take(word) { Ok(()) } else { Err(self.unexpected()) })
    }

    pub fn take_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Refuses by name the first of `clauses` that comes next, as in "`context` CLAUSE is not supported".
    pub fn refuse(&self, context: &str, clauses: &[&str], hint: &str) -> Result<()> {
        match clauses.iter().find(|words| self.at(words)) {
            Some(words) => {
                let what = format!("{context} {}", words.to_uppercase());
                Err(Error::unsupported(what.trim_start(), hint).at(self.span()))
            }
            None => Ok(()),
        }
    }

    /// A syntax error at the next token.
    pub fn unexpected(&mut self) -> Error {
        self.syntax_error(self.span())
    }

    pub fn syntax_error(&mut self, span: Span) -> Error {
        if span == Span::empty() {
            let end = self.source.end();
            return Error::new(SqlState::SYNTAX_ERROR, "syntax error at end of input").at(end.span_to(end));
        }
        syntax_error_near(self.source.slice(span), span)
    }

    /// Has sqlparser read something, and words its complaint as PostgreSQL would.
    pub fn delegate<T>(&mut self, read: impl FnOnce(&mut Parser<'a>) -> Result<T, ParserError>) -> Result<T> {
        let start = self.span();
        match read(&mut self.parser) {
            _ if self.dialect.gave_up() => Err(limits::too_complex().at(start)),
            Ok(value) => Ok(value),
            Err(ParserError::RecursionLimitExceeded) => Err(limits::too_complex().at(start)),
            Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
                let span = match location_in(&message) {
                    Some(location) => (0..)
                        .map(|index| self.parser.token_at(index).span)
                        .find(|span| span.start >= location || *span == Span::empty())
                        .unwrap_or(start),
                    None if message.ends_with("EOF") => Span::empty(),
                    None => self.span(),
                };
                Err(self.syntax_error(span))
            }
        }
    }

    pub fn expression(&mut self) -> Result<Expr> {
        self.delegate(Parser::parse_expr)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let value = inside(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(value)
    }

    /// An identifier, where even a reserved word can be nothing else.
    pub fn label(&mut self) -> Result<Word> {
        let text = match self.peek() {
            Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
            Token::Word(word) => word.value.to_ascii_lowercase(),
            _ => return Err(self.unexpected()),
        };
        let span = self.span();
        self.advance();
        Ok(Word { text, span })
    }

    /// `a.b.c` as one word.
    pub fn dotted_label(&mut self) -> Result<Word> {
        let Word { mut text, span } = self.label()?;
        while self.take_token(&Token::Period) {
            text.push('.');
            text.push_str(&self.label()?.text);
        }
        Ok(Word { text, span: self.span_since(span) })
    }

    pub fn word(&mut self) -> Result<Word> {
        if is_reserved(self.peek()) { Err(self.unexpected()) } else { self.label() }
    }

    pub fn word_or_all(&mut self) -> Result<Option<Word>> {
        if self.take("all") { Ok(None) } else { self.word().map(Some) }
    }

    /// `(a, b)`, if a parenthesis comes next.
    pub fn column_names(&mut self) -> Result<Vec<Word>> {
        if *self.peek() != Token::LParen {
            return Ok(Vec::new());
        }
        self.parenthesized(|reader| reader.list(Self::word))
    }

    pub fn name(&mut self) -> Result<Name> {
        let Word { text, span } = self.word()?;
        if !self.take_token(&Token::Period) {
            return Ok(Name { schema: None, name: text, span });
        }
        let name = self.label()?.text;
        if *self.peek() == Token::Period {
            return Err(Error::unsupported("a name with a database in it", "Write schema.name.").at(span));
        }
        Ok(Name { schema: Some(text), name, span: self.span_since(span) })
    }

    /// A name that may follow ONLY, which changes nothing, as no table inherits from another.
    pub fn name_without_heirs(&mut self) -> Result<Name> {
        self.take("only");
        self.name()
    }

    pub fn take_string(&mut self) -> Option<String> {
        let text = match self.peek() {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) | Token::UnicodeStringLiteral(text) => {
                text.clone()
            }
            Token::DollarQuotedString(string) => string.value.clone(),
            _ => return None,
        };
        self.advance();
        Some(text)
    }

    pub fn string(&mut self) -> Result<String> {
        self.take_string().ok_or_else(|| self.unexpected())
    }

    /// A count or a position, which follows `clause`. It may be quoted, as drivers that fill in values do.
    pub fn whole_number(&mut self, clause: &str) -> Result<u64> {
        let span = self.span();
        let parsed = match self.peek() {
            Token::Number(digits, false) | Token::SingleQuotedString(digits) => digits.parse::<i64>().ok(),
            Token::Minus => None,
            Token::Placeholder(_) => {
                return Err(Error::unsupported(format!("a parameter in {clause}"), "Write the number itself.").at(span));
            }
            _ => return Err(self.unexpected()),
        };
        self.advance();
        parsed.and_then(|number| u64::try_from(number).ok()).ok_or_else(|| {
            let message = format!("{clause} must be a whole number from 0 to {}", i64::MAX);
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message).at(span)
        })
    }

    pub fn integer(&mut self) -> Result<i64> {
        let span = self.span();
        let value = self.value()?;
        value.parse().map_err(|_| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("\"{value}\" is not a valid bigint")).at(span)
        })
    }

    /// The value of an option or a setting, as text: a string, a number, a word or an interval.
    pub fn value(&mut self) -> Result<String> {
        if self.take("interval") {
            let amount = self.string()?;
            let unit = self.take_any(&["second", "minute", "hour", "day"]);
            return Ok(unit.map(|unit| format!("{amount} {unit}")).unwrap_or(amount));
        }
        if let Some(text) = self.take_string() {
            return Ok(text);
        }
        let negative = self.take_token(&Token::Minus);
        let signed = negative || self.take_token(&Token::Plus);
        match self.peek() {
            Token::Number(digits, false) => {
                let number = if negative { format!("-{digits}") } else { digits.clone() };
                self.advance();
                Ok(number)
            }
            _ if signed => Err(self.unexpected()),
            _ => Ok(self.label()?.text),
        }
    }

    /// `WITH (…)`, if it comes next.
    pub fn with_options(&mut self) -> Result<Vec<Setting>> {
        if self.take("with") { self.options() } else { Ok(Vec::new()) }
    }

    /// `(name [=] value, name, name (column, …), name *)`.
    pub fn options(&mut self) -> Result<Vec<Setting>> {
        let options = self.connector_options()?;
        match options.iter().find_map(|option| option.secret.as_ref()) {
            Some(name) => Err(Error::unsupported("a secret here", "Only a connector takes one.").at(name.span)),
            None => Ok(options),
        }
    }

    /// The same, where a value may be `SECRET name`.
    pub fn connector_options(&mut self) -> Result<Vec<Setting>> {
        distinct(self.parenthesized(|reader| reader.list(Self::option))?)
    }

    pub fn with_connector_options(&mut self) -> Result<Vec<Setting>> {
        if self.take("with") { self.connector_options() } else { Ok(Vec::new()) }
    }

    fn option(&mut self) -> Result<Setting> {
        let mut option = Setting { name: self.dotted_label()?, value: None, columns: Vec::new(), secret: None };
        let has_equals = self.take_token(&Token::Eq);
        match self.peek() {
            Token::Comma | Token::RParen if !has_equals => {}
            Token::LParen => option.columns = self.column_names()?.into_iter().map(|word| word.text).collect(),
            Token::Mul => {
                self.advance();
                option.value = Some("*".into());
            }
            _ if self.at("secret") && matches!(self.peek_nth(1), Token::Word(_)) => {
                self.advance();
                option.secret = Some(self.name()?);
            }
            _ => option.value = Some(self.value()?),
        }
        Ok(option)
    }
}

pub fn distinct(options: Vec<Setting>) -> Result<Vec<Setting>> {
    let mut seen = HashSet::new();
    match options.iter().find(|option| !seen.insert(&option.name.text)) {
        Some(again) => Err(Error::new(SqlState::SYNTAX_ERROR, "conflicting or redundant options").at(again.name.span)),
        None => Ok(options),
    }
}

/// sqlparser gives a location only as the end of its message.
fn location_in(message: &str) -> Option<Location> {
    let (line, column) = message.rsplit_once(" at Line: ")?.1.split_once(", Column: ")?;
    Some(Location::new(line.parse().ok()?, column.parse().ok()?))
}
