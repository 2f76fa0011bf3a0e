//! Statements that read: SELECT, SUBSCRIBE, EXPLAIN and cursors.

use datafusion::sql::sqlparser::ast::{Query, SetExpr};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::tokens::is_word;
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::functions::interval::duration_us;
use crate::plan::Scalar;
use crate::sql::query::bind_scalar;
use crate::sql::statement::{Continuous, Emit, ExplainTarget, ObjectKind, Statement, Subscribe, SubscribeTarget};

const FORWARD_ONLY: &str = "A cursor only moves forward: use FETCH n, FETCH NEXT or FETCH ALL.";

pub fn starts_query(token: &Token) -> bool {
    *token == Token::LParen || ["select", "with", "values"].iter().any(|word| is_word(token, word))
}

impl Reader<'_> {
    pub fn at_query(&self) -> bool {
        starts_query(self.peek())
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        let start = self.span();
        if !self.at_query() {
            return Err(self.unexpected());
        }
        let query = self.delegate(Parser::parse_query)?;
        if matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)) {
            let hint = "Put the WITH in the query that INSERT reads, or in a subquery of UPDATE or DELETE.";
            return Err(Error::unsupported("WITH before a statement that writes", hint).at(start));
        }
        Ok(query)
    }

    pub fn emit(&mut self) -> Result<Option<Emit>> {
        if !self.take("emit") {
            return Ok(None);
        }
        if self.take("changes") {
            return Ok(Some(if self.take("every") { Emit::Every(self.pace_us()?) } else { Emit::Changes }));
        }
        if !self.take("final") {
            self.expect("on window close")?;
        }
        Ok(Some(Emit::OnWindowClose))
    }

    fn pace_us(&mut self) -> Result<i64> {
        let (start, target) = (self.span(), Column::new("EVERY", SqlType::Interval));
        let pace_us = match bind_scalar(&self.expression()?, &[], &target, Zone::UTC)? {
            Scalar::Literal(_, Some(text)) => duration_us(&text).filter(|pace_us| *pace_us > 0),
            _ => None,
        };
        pace_us.ok_or_else(|| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, "EVERY needs a constant interval that is greater than zero")
                .with_hint("Write EMIT CHANGES EVERY INTERVAL '1 second'.")
                .at(start)
        })
    }

    /// A query that is maintained whether or not it says EMIT.
    fn continuous(&mut self) -> Result<Continuous> {
        Ok(Continuous { query: self.query()?, emit: self.emit()?.unwrap_or_default() })
    }

    /// A SELECT, with or without EMIT, or a SUBSCRIBE.
    pub fn rows(&mut self) -> Result<Statement> {
        if self.take("subscribe") {
            return self.subscribe().map(Statement::Subscribe);
        }
        let query = self.query()?;
        let Some(emit) = self.emit()? else { return Ok(Statement::Select(query)) };
        let target = SubscribeTarget::Query(Continuous { query, emit });
        let limit = self.number_after("LIMIT")?;
        Ok(Statement::Subscribe(Subscribe { target, options: Vec::new(), after: None, up_to: None, limit }))
    }

    pub fn subscribe(&mut self) -> Result<Subscribe> {
        self.take("to");
        let target = if *self.peek() == Token::LParen {
            SubscribeTarget::Query(self.parenthesized(Self::continuous)?)
        } else if self.at("select") {
            return Err(self.unexpected().with_hint("Put the query in parentheses: SUBSCRIBE (SELECT …)."));
        } else {
            SubscribeTarget::Relation(self.name()?)
        };
        let options = self.with_options()?;
        self.refuse("SUBSCRIBE …", &["as of"], "Resume from a position with AFTER.")?;
        let after = self.number_after("AFTER")?;
        let up_to = self.number_after("UP TO")?;
        Ok(Subscribe { target, options, after, up_to, limit: self.number_after("LIMIT")? })
    }

    pub fn number_after(&mut self, clause: &str) -> Result<Option<u64>> {
        self.take(clause).then(|| self.whole_number(clause)).transpose()
    }

    pub fn explain(&mut self) -> Result<Statement> {
        let (mut analyze, plain) = (self.take_any(&["analyze", "analyse"]).is_some(), "Its only option is ANALYZE.");
        self.refuse("EXPLAIN", &["verbose"], plain)?;
        if *self.peek() == Token::LParen && !starts_query(self.peek_nth(1)) {
            for option in self.options()? {
                if !["analyze", "analyse"].contains(&option.name.text.as_str()) {
                    let what = format!("EXPLAIN ({})", option.name.text.to_uppercase());
                    return Err(Error::unsupported(what, plain).at(option.name.span));
                }
                analyze = option.flag()?;
            }
        }
        if analyze {
            self.refuse(
                "EXPLAIN ANALYZE",
                &["update", "delete"],
                "Leave ANALYZE out, or give it a SELECT of the same rows.",
            )?;
        }
        Ok(Statement::Explain { target: self.explain_target()?, analyze })
    }

    fn explain_target(&mut self) -> Result<ExplainTarget> {
        let start = self.span();
        if self.take("create materialized view") {
            return Ok(ExplainTarget::Continuous(self.create_view(true)?.body));
        }
        if self.take("create sink") {
            return Ok(ExplainTarget::Continuous(self.create_consumer(ObjectKind::Sink)?.view.body));
        }
        if self.at("update") || self.at("delete") {
            return self.statement().map(|write| ExplainTarget::Write(Box::new(write)));
        }
        let others = ["insert", "create", "declare", "execute", "copy"];
        self.refuse("EXPLAIN", &others, "EXPLAIN takes a query, an UPDATE, a DELETE or a materialized view's name.")?;
        if !self.at_query() && !self.at("subscribe") {
            if !self.take("materialized view")
                && !matches!(self.peek_nth(1), Token::SemiColon | Token::EOF | Token::Period)
            {
                self.take_any(&["sink", "subscription"]);
            }
            return self.name().map(ExplainTarget::View);
        }
        Ok(match self.rows()? {
            Statement::Select(query) => ExplainTarget::Select(query),
            Statement::Subscribe(Subscribe { target: SubscribeTarget::Query(query), .. }) => {
                ExplainTarget::Continuous(query)
            }
            Statement::Subscribe(Subscribe { target: SubscribeTarget::Relation(name), .. }) => {
                ExplainTarget::View(name)
            }
            _ => return Err(self.syntax_error(start)),
        })
    }

    pub fn declare(&mut self) -> Result<Statement> {
        let cursor = self.word()?;
        // Every cursor reads one position, and so is insensitive.
        while self.take_any(&["no scroll", "insensitive", "asensitive"]).is_some() {}
        self.refuse("DECLARE …", &["scroll"], FORWARD_ONLY)?;
        self.refuse("DECLARE …", &["binary"], "Ask for binary results when you bind the FETCH.")?;
        self.expect("cursor")?;
        let hold = self.take_any(&["with hold", "without hold"]) == Some("with hold");
        self.expect("for")?;
        Ok(Statement::Declare { cursor, rows: Box::new(self.rows()?), hold })
    }

    pub fn fetch(&mut self, verb: &str) -> Result<Statement> {
        self.refuse(verb, &["prior", "first", "last", "absolute", "relative", "backward"], FORWARD_ONLY)?;
        let has_count = self.take_any(&["next", "forward"]) != Some("next");
        let span = self.span();
        let count = match self.peek() {
            Token::Minus => {
                return Err(Error::unsupported(format!("{verb} with a negative count"), FORWARD_ONLY).at(span));
            }
            Token::Number(..) | Token::Placeholder(_) if has_count => Some(self.whole_number(verb)?),
            _ => (!(has_count && self.take("all"))).then_some(1),
        };
        if count == Some(0) {
            return Err(Error::unsupported(format!("{verb} 0"), FORWARD_ONLY).at(span));
        }
        self.take_any(&["from", "in"]);
        Ok(Statement::Fetch { cursor: self.word()?, count, options: self.with_options()?, skips: verb == "MOVE" })
    }
}
